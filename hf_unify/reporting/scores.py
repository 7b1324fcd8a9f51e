"""The table of scores that ends a run."""

from ..modeling.kinds import kind_of
from ..modeling.task import Task

SCORE_HEADINGS = ("Task", "Metric", "Score", "Majority", "")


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


def score_rows(tasks: dict[str, Task], metrics: dict[str, float]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for name, task in tasks.items():
        prefix, main = f"eval_{name}_", kind_of(task).main_metric
        scores = {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}
        if main in scores:
            digits = 2 if kind_of(task).reads_spans else 3
            rows.append(
                (name, main, *(f"{scores[key]:.{digits}f}" for key in (main, "baseline")), _remarks(task, scores))
            )
    return [*rows, ("overall", "", f"{metrics['eval_overall']:.3f}", "", "")] if rows else []
