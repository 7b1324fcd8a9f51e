"""`hf-unify export`."""

import argparse
from collections.abc import Sequence
from importlib import import_module

from ..inference.export_folder import new_folder
from ..modeling.errors import UsageError

# Each is a flag, and a module `inference/export_<mode>.py` with `export(model, folder, ...)`.
MODES = {
    "serve": "a qa_head model for `transformers serve`, which then answers POST /v1/systemone",
    "stock": "one task as an ordinary *ForSequenceClassification or *ForQuestionAnswering checkpoint",
}


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="hf-unify export", description="Writes a model for other software to run.")
    parser.add_argument("model", metavar="MODEL", help="a folder or Hub id")
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")
    modes = parser.add_mutually_exclusive_group(required=True)
    for mode, summary in MODES.items():
        modes.add_argument(f"--{mode}", dest="mode", action="store_const", const=mode, help=summary)
    parser.add_argument("--task", help="for --stock, where the model has several")
    options = parser.parse_args(argv)
    if options.task is not None and options.mode != "stock":
        raise UsageError("--task goes with --stock. Other exports hold every task.")

    with new_folder(options.out) as folder:
        from ..modeling.models import load_model

        export = import_module(f"..inference.export_{options.mode}", __package__).export
        chosen = {} if options.task is None else {"task_name": options.task}
        summary = export(load_model(options.model).float(), folder, **chosen)
    print(f"Wrote {options.out}: {summary}")
