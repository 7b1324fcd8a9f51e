"""`hf-unify sweep`."""

import json
import logging
import multiprocessing
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from hashlib import sha256
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ..modeling.errors import UsageError, listing
from .main import guarded
from .settings import Settings, merged, parse_command_line, read_settings

if TYPE_CHECKING:
    from ..training.run import Run

USAGE = """usage: hf-unify sweep CONFIG [--key value ...]

Trains each run of the config's sweep section, for each seed, and writes one table and learning curves.
Run it again to go on: finished runs are skipped, and broken ones resume. Flags apply to every run,
and --sweep.seeds 1 2 3 reaches into the section.
docs/sweeps.md, in hf_unify's source repository, describes it."""

# Holds a digest of the settings that a run finished with, and on a second line one of its data.
_FINISHED = "finished.txt"
# These change no result.
_INCIDENTAL = ("output_dir", "run_name", "disable_tqdm", "num_threads", "report_to", "token", "hub_token", "cache_dir")

logger = logging.getLogger(__name__)


def _train(saved: Settings, flags: Settings, path: Path) -> None:
    from ..training.checkpoints.output_dir import checkpoints_in, discard_checkpoints
    from ..training.checkpoints.own_files import writing_into
    from ..training.run import execute
    from .config import build_run

    def train() -> None:
        run = build_run(saved, flags | {"resume_from_checkpoint": "true", "overwrite_output_dir": True}, path)
        # A sweep compares learning curves, which take held-out rows.
        run.args.needs_validation = True
        digests = f"{_digest(saved, flags)}\n{_data_digest(run)}"
        execute(run)
        with writing_into(Path(run.args.output_dir)) as staging:
            (staging / _FINISHED).write_text(digests)
        discard_checkpoints(Path(run.args.output_dir), checkpoints_in(run.args.output_dir))

    with redirect_stdout(sys.stderr):
        sys.exit(guarded(train))


def _digest(saved: Settings, flags: Settings) -> str:
    settings = {key: value for key, value in merged(saved, flags).items() if key not in _INCIDENTAL}
    return sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def _data_digest(run: Run) -> str:
    from ..data.rows import load_splits

    tables = [rows.fingerprint for _, source in run.tasks for rows in load_splits(source).values()]
    return sha256(" ".join(tables).encode()).hexdigest()


def _require_same(folder: Path, settings: str, run: Run) -> None:
    old_settings, *old_data = (folder / _FINISHED).read_text().split()
    if old_settings != settings or (old_data and old_data != [_data_digest(run)]):
        what = "data" if old_settings == settings else "settings"
        raise UsageError(f"{folder} finished with other {what}. Remove it, or choose another output_dir.")


def _succeeds(saved: Settings, flags: Settings, path: Path) -> bool:
    """In a process of its own, so that not even a run that the system kills stops the sweep."""
    method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    context = multiprocessing.get_context(method)
    context.set_forkserver_preload(["hf_unify.cli.config"])
    process = context.Process(target=_train, args=(saved, flags, path))  # type: ignore[attr-defined]
    process.start()
    try:
        process.join()
    finally:
        # After Ctrl-C the run is saving its checkpoint.
        process.join()
    return bool(process.exitcode == 0)


def main(argv: Sequence[str]) -> None:
    if not argv or {"-h", "--help"} & set(argv):
        print(USAGE)
        return
    from ..reporting.sweep_table import require_reported, write_tables
    from ..training.checkpoints.own_files import locked, require_replaceable, writing_into
    from .config import build_run
    from .sweep_plan import Sweep

    path, flags = parse_command_line(argv)
    if path is None:
        raise UsageError("Name a config first: hf-unify sweep CONFIG.")
    saved = read_settings(path)
    sweep = Sweep.read(merged(saved, flags).get("sweep"), merged(saved, flags).get("seed"))
    saved, flags = ({key: value for key, value in part.items() if key != "sweep"} for part in (saved, flags))
    folder = Path(str(merged(saved, flags).get("output_dir", f"runs/{path.stem}"))).expanduser()
    runs = [(run, merged(flags, run.overrides) | {"output_dir": str(run.folder)}) for run in sweep.plan(folder)]
    # A slip in the last run's settings should not wait for all the others to train.
    for run, overrides in runs:
        built = build_run(saved, overrides, path)
        if (run.folder / _FINISHED).exists():
            _require_same(run.folder, _digest(saved, overrides), built)
    require_replaceable(folder, ["results.md", "results.csv"])

    finished: dict[str, list[Path]] = {run.name: [] for run, _ in runs}
    failed = []
    with locked(folder):
        for number, (run, overrides) in enumerate(runs, 1):
            is_done = (run.folder / _FINISHED).exists()
            logger.info("Run %d of %d: %s%s", number, len(runs), run.title, " (finished before)" if is_done else "")
            if is_done or _succeeds({"run_name": run.title} | saved, overrides, path):
                finished[run.name].append(run.folder)
            else:
                failed.append(run.title)
            with writing_into(folder) as staging:
                table = write_tables(staging, finished, len(set(sweep.seeds or ())), sweep.metrics, sweep.published)
    print(table, end="")
    if failed:
        raise UsageError(f"{len(failed)} of {len(runs)} runs failed, for the reasons above: {listing(failed)}.")
    require_reported(sweep.metrics or chain(*sweep.published.values()), chain(*finished.values()))
