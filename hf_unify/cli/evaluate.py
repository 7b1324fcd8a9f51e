"""`hf-unify evaluate`."""

import json
from collections.abc import Sequence

from .model_options import load_predictor, model_parser, source_of, task_overrides


def main(argv: Sequence[str]) -> None:
    options = model_parser("evaluate", "Prints a model's metrics on a labelled file, as JSON.").parse_args(argv)
    metrics = load_predictor(options).evaluate(
        options.task, options.file, source_of(options), **task_overrides(options)
    )
    print(json.dumps(metrics, indent=2))
