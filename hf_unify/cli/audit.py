"""`hf-unify audit`."""

import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from ..modeling.errors import UsageError
from .settings import parse_command_line, read_settings
from .train import shows_help

logger = logging.getLogger(__name__)

_SUMMARY = """Lists the training rows that are most likely mislabelled; trains no encoder and changes no data.
--output is a .csv, .tsv or .jsonl file; default: JSON Lines on standard output."""


def main(argv: Sequence[str]) -> None:
    if shows_help(argv, "hf-unify audit", _SUMMARY):
        return
    path, flags = parse_command_line(argv)
    if not isinstance(output := flags.pop("output", "-"), str):
        raise UsageError("--output takes one file, such as suspects.csv.")
    import pyarrow as pa

    from ..auditing.audit import COLUMNS, audit
    from ..data.readers.stream import paths_of
    from ..data.source import SPLITS
    from ..data.writers import prediction_writer
    from .config import build_run

    run = build_run({} if path is None else read_settings(path), flags, path)
    files = [data for _, source in run.tasks for split in SPLITS if (data := source.file(split)) is not None]
    target = Path(output).expanduser()
    if target.exists() and any(one.exists() and target.samefile(one) for data in files for one in paths_of(data)):
        raise UsageError(f"--output would replace the data in {output}. Name another file.")
    with prediction_writer(output) as writer:
        with redirect_stdout(sys.stderr):
            suspects = audit(run)
        if suspects:
            writer.write(None, None, {"suspects": suspects})
        else:
            writer.write(pa.table({name: [] for name in COLUMNS}), None, {})
    logger.info("Wrote %s suspects, with the likeliest to be wrong first.", f"{len(suspects):,}")
