"""`hf-unify predict`."""

from collections.abc import Sequence
from dataclasses import replace

from .model_options import load_predictor, model_parser, positive, source_of, task_overrides


def main(argv: Sequence[str]) -> None:
    parser = model_parser("predict", "Writes a record for each row of a file, in its order.")
    parser.add_argument(
        "--output", default="-", help="a .jsonl, .csv or .tsv file; default: JSON Lines on standard output"
    )
    parser.add_argument("--format", choices=("jsonl", "csv", "tsv", "submission"), help="default: by the output's name")
    parser.add_argument("--top_k", type=positive, default=1, help="answers to list for a span task")
    options = parser.parse_args(argv)
    predictor = load_predictor(options)
    from ..inference.files import predict_file

    model = predictor.model
    names = (
        options.task.split(",")
        if options.task
        else [name for name, task in model.tasks.items() if model.is_trained(task)]
    )
    tasks = [
        model.complete(replace(model.task_named(name), **task_overrides(options))) for name in names or model.tasks
    ]
    predict_file(predictor, tasks, options.file, options.output, source_of(options), options.format, options.top_k)
