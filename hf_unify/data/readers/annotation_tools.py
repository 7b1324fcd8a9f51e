"""A record of an annotation tool's export, as a plain row."""

from typing import Any

from ..tally import Tally

Fields = dict[str, Any]

_PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id", "accept", "label"}
_PRODIGY_ANSWERS = ("accept", "reject", "ignore")


def plain_row(record: Fields, line: int, tally: Tally) -> Fields:
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        return _label_studio(record, line, tally)
    if record.get("answer") in _PRODIGY_ANSWERS and record.keys() & _PRODIGY_KEYS:
        is_accepted = record["answer"] == "accept"
        tally.add("not_accepted", line, not is_accepted)
        label = _one_or_several(record["accept"], none=[]) if "accept" in record else record.get("label")
        return record | {"label": label if is_accepted else None}
    if isinstance(question := record.get("question"), dict) and {"stem", "choices"} <= question.keys():
        # AI2's multiple-choice files, in the layout that they have on the Hub.
        choices = [one for one in question["choices"] or () if isinstance(one, dict)]
        return record | {
            "question": question["stem"],
            "choices": {key: [one.get(key) for one in choices] for key in ("text", "label")},
        }
    if "Comments" in record and isinstance(record.get("label"), list):
        # doccano writes a list also for one label, and an empty one for a row that nobody has labelled.
        return record | {"label": _one_or_several(record["label"], none=None)}
    return record


def _one_or_several(labels: Any, none: Any) -> Any:
    is_one = isinstance(labels, list) and len(labels) == 1 and not isinstance(labels[0], list | dict)
    return labels[0] if is_one else none if labels == [] else labels


def _label_studio(record: Fields, line: int, tally: Tally) -> Fields:
    """The task's data, with a column for each control. Where annotators disagree, the row has no label."""
    done = [one for one in record["annotations"] if isinstance(one, dict) and not one.get("was_cancelled")]
    answers: dict[str, list[Any]] = {}
    marked: list[dict[str, list[Any]]] = []
    for annotation in [one for one in done if one.get("ground_truth")] or done:
        spans: dict[str, list[Any]] = {}
        for result in (result for result in annotation.get("result") or () if isinstance(result, dict)):
            name, value = str(result.get("from_name", "label")), result.get("value")
            if isinstance(value, dict) and {"start", "end", "labels"} <= value.keys():
                spans.setdefault(name, []).append(value)
            elif (answer := _answer(value)) is not None:
                answers.setdefault(name, []).append(answer)
        marked.append(
            {name: sorted(found, key=lambda span: str((span["start"], span["end"]))) for name, found in spans.items()}
        )
    for name in {name for spans in marked for name in spans}:
        answers[name] = [spans.get(name, []) for spans in marked]
    agreed = {name: given[0] for name, given in answers.items() if given.count(given[0]) == len(given)}
    tally.add("disputed", line, len(agreed) < len(answers))
    # As in its shorter export, this tells a text in which nothing was marked from one that nobody has seen.
    seen = {"annotator": str(done[0].get("completed_by", ""))} if done and len(agreed) == len(answers) else {}
    return {"id": record.get("id")} | record["data"] | seen | dict.fromkeys(answers) | agreed | {"data": record["data"]}


def _answer(value: Any) -> Any:
    if not isinstance(value, dict) or "start" in value:
        return None
    if isinstance(paths := value.get("taxonomy"), list):
        value = {"choices": [" > ".join(map(str, path)) for path in paths if isinstance(path, list)]}
    if isinstance(choices := value.get("choices"), list):
        return _one_or_several(sorted(choices, key=str), none=[])
    return value.get("rating", value.get("number"))
