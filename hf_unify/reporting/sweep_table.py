"""A sweep's results: a table of means and spreads, and learning curves by task."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from ..data.writers import cell_text
from ..modeling.errors import UsageError, suggestion
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from .charts import chart
from .curves import curve


def _load(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _main_metrics(folders: list[Path]) -> list[str]:
    tasks = [Task(**task) for folder in folders for task in _load(folder / "config.json")["tasks"]]
    keys = list(dict.fromkeys(f"{task.name}_{kind_of(task).main_metric}" for task in tasks))
    return [*keys, "overall"] if len(keys) > 1 else keys


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def _cell(mean: float | None, spread: float | None, published: float | None, digits: int) -> str:
    forms = (("{}", mean), ("± {}", spread), ("({})", published))
    return " ".join(form.format(f"{value:.{digits}f}") for form, value in forms if value is not None)


def _scores(folder: Path) -> dict[str, float]:
    """Validation scores by their bare names, and test scores as `predict_*`."""
    return {key.removeprefix("eval_"): value for key, value in _load(folder / "all_results.json").items()}


def write_tables(
    folder: Path,
    finished: dict[str, list[Path]],
    seed_count: int,
    metrics: list[str] | None,
    published: dict[str, dict[str, float]],
) -> str:
    """Writes results.md, results.csv and a chart for each metric. `finished` holds each setting's run folders."""
    main = _main_metrics([run for runs in finished.values() for run in runs])
    metrics = metrics or list(dict.fromkeys(chain(main, *published.values())))
    lines, records = [["Run", "Seeds", *map(_markdown, metrics)], ["---"] * (2 + len(metrics))], []
    scores = {name: [_scores(run) for run in runs] for name, runs in finished.items()}
    # A column of percentages needs one digit fewer, also where a score is near 0.
    large = {key for runs in scores.values() for run in runs for key in metrics if abs(run.get(key, 0)) > 10}
    for name, runs in scores.items():
        cells = []
        for metric in metrics:
            values, theirs = [run[metric] for run in runs if metric in run], published.get(name, {}).get(metric)
            mean, spread = fmean(values) if values else None, stdev(values) if len(values) > 1 else None
            records.append([name, metric, len(values), mean, spread, theirs])
            cells.append(_cell(mean, spread, theirs, digits=2 if metric in large else 3))
        lines.append([_markdown(name), f"{len(runs)} of {seed_count}", *cells])
    note = "Means over seeds, ± the standard deviation." + (" Published figures are in brackets." if published else "")
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{note}\n"
    (folder / "results.md").write_text(text, encoding="utf-8")
    with open(folder / "results.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["run", "metric", "seeds", "mean", "standard_deviation", "published"])
        writer.writerows(map(cell_text, record) for record in records)
    _write_curves(folder, finished, list(dict.fromkeys(main + metrics)))
    return text


def require_reported(metrics: Iterable[str], runs: Iterable[Path]) -> None:
    """Runs may differ in their tasks, so a metric is known to be misspelt only once all have finished."""
    reported = sorted({key for run in runs for key in _scores(run)})
    for metric in metrics:
        if metric not in reported:
            raise UsageError(
                f"No run has the metric {metric!r}. {suggestion(metric, reported)} "
                "Correct it and run the sweep again, which trains nothing twice."
            )


def _write_curves(folder: Path, finished: dict[str, list[Path]], metrics: list[str]) -> None:
    histories = {
        name: [_load(run / "trainer_state.json")["log_history"] for run in runs] for name, runs in finished.items()
    }
    for metric in metrics:
        series = {}
        for name, seeds in histories.items():
            by_step = defaultdict(list)
            for step, value in (point for history in seeds for point in curve(history, f"eval_{metric}")):
                by_step[step].append(value)
            series[name] = [(step, fmean(values)) for step, values in sorted(by_step.items())]
        if picture := chart(metric, "step", series):
            (folder / f"curve_{metric}.svg").write_text(picture, encoding="utf-8")
