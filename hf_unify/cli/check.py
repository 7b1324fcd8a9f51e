"""`hf-unify check`."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from .train import shows_help


def main(argv: Sequence[str]) -> None:
    if shows_help(argv, "hf-unify check [--json]", "Reads the data and reports on it; trains and writes nothing."):
        return
    from ..reporting.data_report_text import format_report
    from .config import read_run

    with redirect_stdout(sys.stderr):
        report = read_run([argument for argument in argv if argument != "--json"]).prepare().report
    print(json.dumps(report, indent=2, ensure_ascii=False) if "--json" in argv else format_report(report, short=False))
