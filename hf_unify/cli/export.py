"""`hf-unify export`."""

import argparse
import json
import logging
from collections.abc import Sequence
from importlib import import_module

from ..export.folder import new_folder
from ..modeling.errors import UsageError

logger = logging.getLogger(__name__)

# Each is a flag, and a module `export/<mode>.py` with `export(model, folder, ...)`.
MODES = {
    "serve": "a qa_head model for `transformers serve`, which then answers POST /v1/systemone",
    "stock": "one task as an ordinary checkpoint, such as a *ForSequenceClassification",
}


def _export_graph(options: argparse.Namespace) -> None:
    with new_folder(options.out) as folder:
        from ..export.graph import export
        from ..modeling.models import load_model

        model = load_model(options.model).float()
        changes = export(model, folder, options.int8, options.validation_file, whole=options.onnx)
    logger.info("Wrote %s, in %s.", options.out, "int8" if options.int8 else "float")
    if changes:
        print(json.dumps(changes, indent=2))
    elif options.int8:
        logger.info("Rounding to int8 changes scores, for some encoders much. --validation_file measures it.")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="hf-unify export",
        description="Writes a model for Predictor, evaluate and predict to run on a CPU, or for other software.",
    )
    parser.add_argument("model", metavar="MODEL", help="a folder or Hub id")
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")
    parser.add_argument("--int8", action="store_true", help="faster and smaller than float; prints its speed-up")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--onnx", action="store_true", help="one file with the heads inside, for any ONNX Runtime")
    for mode, summary in MODES.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=summary)
    parser.add_argument("--task", help="for --stock, where the model has several")
    parser.add_argument(
        "--validation_file",
        action="append",
        default=[],
        metavar="[TASK=]FILE",
        help="prints how the export changes the score on this file; may be repeated",
    )
    options = parser.parse_args(argv)
    if options.task is not None and options.mode != "stock":
        raise UsageError("--task goes with --stock. Other exports hold every task.")
    if options.mode is None:
        _export_graph(options)
        return
    if options.int8:
        raise UsageError(f"--int8 goes alone or with --onnx. --{options.mode} writes float weights.")
    if options.validation_file:
        raise UsageError(
            f"--validation_file is for the float, --int8 and --onnx exports. --{options.mode} changes no score."
        )

    with new_folder(options.out) as folder:
        from ..modeling.models import load_model

        export = import_module(f"..export.{options.mode}", __package__).export
        chosen = {} if options.task is None else {"task_name": options.task}
        summary = export(load_model(options.model).float(), folder, **chosen)
    print(f"Wrote {options.out}: {summary}")
