"""The text of a checkpoint's README.md, from what its config.json holds."""

import re
from typing import Any

from ..kinds.base import Kind
from ..kinds.table import kind_of
from ..task import Task
from .bundle import pipeline_names

_MOST_LABELS = 200
_DESIGNS = {
    "hf_unify_multi_head": "one encoder with a head for each task",
    "hf_unify_qa_head": "one encoder with one head, which is asked each task as questions",
    "hf_unify_span": "an encoder that finds a question's answer in a context",
}


def literal(text: object) -> str:
    """A Markdown code span, in which a user's text can be no link, tag or heading."""
    line = " ".join(str(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"`{line}`" if line and fence == "`" else f"{fence} {line} {fence}"


def _tasks(saved: dict[str, Any]) -> list[Task]:
    return [Task(**task) for task in saved["tasks"]]


def _result(scores: dict[str, Any], task: Task) -> dict[str, Any]:
    name = scores["task"]
    own_data = {"type": "custom", "name": f"{name} validation data", "config": f"task_{name}"}
    return {
        "task": {"type": kind_of(task).pipeline},
        "dataset": scores.get("dataset") or own_data,
        "metrics": [{"type": key, "name": f"{name} {key}", "value": value} for key, value in scores["metrics"]],
    }


def card_metadata(saved: dict[str, Any], name: str | None) -> dict[str, Any]:
    tasks = {task.name: task for task in _tasks(saved)}
    results = [_result(scores, tasks[scores["head"]]) for scores in saved.get("scores") or []]
    metadata = {
        "library_name": "transformers",
        "pipeline_tag": kind_of(next(iter(tasks.values()))).pipeline if tasks else None,
        "base_model": saved.get("base_model"),
        "model-index": results and [{"name": (name or saved["model_type"]).rpartition("/")[2], "results": results}],
    }
    return {key: value for key, value in metadata.items() if value}


def has_windows(task: Task) -> bool:
    return kind_of(task).reads_tokens or task.long_texts == "windows"


def _task_section(task: Task) -> list[str]:
    labels = task.labels or []
    more = f" and {len(labels) - _MOST_LABELS} more, in `config.json`" if len(labels) > _MOST_LABELS else ""
    facts = {
        "Kind": literal(task.kind),
        "Reads": ", ".join(map(literal, kind_of(task).input_columns)),
        "Question": ", or ".join(map(literal, task.phrasings)),
        "Labels": ", ".join(map(literal, labels[:_MOST_LABELS])) + more,
        "The label that F1, precision and recall are about": literal(task.positive_label)
        if task.positive_label
        else "",
        "Range": f"{task.range[0]:g} to {task.range[1]:g}" if task.range and task.bounded else "",
        "Threshold": "" if task.threshold is None else f"{task.threshold:.4g}",
        "Longest input": f"{task.max_seq_length} tokens" + (" a window" if has_windows(task) else ""),
        "It answers null when unsure. Precision asked for, which only scores can confirm": f"{task.min_precision:g}"
        if task.min_precision
        else "",
        "Answers null for": literal(task.unknown_label) if task.unknown_label else "",
    }
    return [f"### {literal(task.name)}", "", *(f"- {fact}: {text}" for fact, text in facts.items() if text), ""]


def _score_section(saved: dict[str, Any]) -> list[str]:
    scored = saved.get("scores") or []
    rows = [
        f"| {literal(scores['task'])} | {literal(key)} | {value:.4g} | "
        + " to ".join(f"{end:.3g}" for end in scores.get("intervals", {}).get(key, ()))
        + " |"
        for scores in scored
        for key, value in scores["metrics"]
    ]
    if not rows:
        return []
    sources = [f"- {literal(one['task'])}: {one.get('rows', 'validation rows')}." for one in scored]
    caveat = "Where the scored rows also chose the checkpoint or a threshold, new data may score lower."
    if any(kind_of(task).reads_tokens and "threshold" in task.fitted for task in _tasks(saved)):
        caveat += " The scores are from before the no-answer threshold was tuned."
    table = ["| Task | Metric | Score | 95% interval |", "|---|---|---|---|", *rows]
    return ["## Scores", "", *table, "", *sources, "", caveat, ""]


def _example_call(pipeline: str, tasks: list[Task]) -> str:
    if pipeline == "decision":
        questions = '{"praise": {"type": "noul", "instructions": "Is it praise?"}}'
        return f'{{"state": "A warm, funny film.", "questions": {questions}}}'
    task = next(task for task in tasks if kind_of(task).pipeline == pipeline)
    is_pair = task.takes_pairs and kind_of(task).example_input == Kind.example_input
    text = '{"text": "How do I start?", "text_pair": "Where do I begin?"}' if is_pair else kind_of(task).example_input
    return f"{text}, task_name={task.name!r}"


def _usage_section(saved: dict[str, Any], name: str | None) -> list[str]:
    code = ["from transformers import pipeline", "", f"model = {name!r}" if name else "model = '.'  # This folder."]
    for pipeline in pipeline_names(saved):
        code += [
            "",
            f"answer = pipeline({pipeline!r}, model=model, trust_remote_code=True)",
            f"print(answer({_example_call(pipeline, _tasks(saved))}))",
        ]
    needs = "The code is in `modeling_unify.py` and `pipelines_unify.py`, and needs only torch and transformers."
    return ["## Use", "", needs, "", "```python", *code, "```", ""]


def card_body(saved: dict[str, Any], name: str | None) -> str:
    """`name` is the model's Hub id, where it has one."""
    start = literal(saved.get("base_model") or saved["encoder_config"]["model_type"])
    origin = start if saved.get("base_model") else f"a {start} model"
    untrained = ", ".join(literal(key.removeprefix("task_")) for key in saved.get("untrained_heads") or [])
    lines = [
        f"# {literal(name) if name else 'An hf_unify model'}",
        "",
        f"Fine-tuned from {origin} with hf_unify: {_DESIGNS[saved['model_type']]}.",
        "",
        *([f"These heads are not trained yet, and give no answers: {untrained}.", ""] if untrained else []),
        *_usage_section(saved, name),
        *_score_section(saved),
        "## Tasks",
        "",
        *(line for task in _tasks(saved) for line in _task_section(task)),
    ]
    return "\n".join(lines)
