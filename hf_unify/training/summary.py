"""The table of scores that ends a run."""

from rich.table import Table
from rich.text import Text

from ..modeling.kinds import kind_of
from ..modeling.task import Task


def _remarks(task: Task, scores: dict[str, float]) -> str:
    main = kind_of(task).main_metric
    remarks = []
    if f"untuned_{main}" in scores:
        remarks.append(f"{scores[f'untuned_{main}']:.3f} before tuning the threshold")
    if "best_f1" in scores:
        remarks.append(f"{scores['best_f1']:.2f} tuned, {scores['crossfit_f1']:.2f} cross-fitted")
    for group, name in (("HasAns", "answerable"), ("NoAns", "unanswerable")):
        if f"tuned_{group}_f1" in scores:
            remarks.append(f"{name} {scores[f'{group}_f1']:.2f}, tuned {scores[f'tuned_{group}_f1']:.2f}")
    if "calibration_error_before" in scores:
        remarks.append(
            f"calibration error {scores['calibration_error_before']:.3f} to {scores['calibration_error']:.3f}"
        )
    return "\n".join(remarks)


def score_table(tasks: dict[str, Task], metrics: dict[str, float]) -> Table:
    table = Table("Task", "Metric", "Score", "Majority", "", box=None, pad_edge=False)
    for name, task in tasks.items():
        prefix, main = f"eval_{name}_", kind_of(task).main_metric
        scores = {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}
        if main in scores:
            digits = 2 if kind_of(task).reads_spans else 3
            cells = (
                name,
                main,
                f"{scores[main]:.{digits}f}",
                f"{scores['baseline']:.{digits}f}",
                _remarks(task, scores),
            )
            table.add_row(*map(Text, cells))
    if "eval_overall" in metrics:
        table.add_row("overall", "", f"{metrics['eval_overall']:.3f}")
    return table
