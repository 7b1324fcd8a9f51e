"""Rows of each kind of task, as many as benchmarks.interfaces asks for."""

import json
import random
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

Row = dict[str, Any]

LABELS = ["cards", "loans", "fees", "travel", "fraud"]
_TRAINING_ROWS = 1000
# Together about 3,000 tokens.
_PARAGRAPHS_OF_A_DOCUMENT = 20


class Rows(NamedTuple):
    file: Path
    # What a Python caller passes for the file's rows.
    inputs: list[Any]


def _numbered(row: Row, at: int, lap: int) -> Row:
    """No two rows are alike. The numbers are out of order, so that they take as many tokens in any file."""
    number = str(at * 7919 % 1_000_003)
    if "tokens" in row:
        return {"tokens": [*row["tokens"], number], "tags": [*row["tags"], "O"]}
    return row | {"text": f"{row['text']} {number}"} | ({"query": f"{row['query']} {lap}"} if "query" in row else {})


def _input(row: Row) -> Any:
    if "tokens" in row:
        return " ".join(row["tokens"])
    inputs = {key: cell for key, cell in row.items() if key != "label"}
    return inputs if len(inputs) > 1 else row["text"]


def _write(rows: list[Row], stem: Path) -> Path:
    """As CSV, unless a cell is a list."""
    if any(isinstance(cell, list) for cell in rows[0].values()):
        pd.DataFrame(rows).to_json(file := stem.with_suffix(".jsonl"), orient="records", lines=True)
    else:
        pd.DataFrame(rows).to_csv(file := stem.with_suffix(".csv"), index=False)
    return file


@dataclass
class Inputs:
    task: str
    training: list[Row]
    timed: list[Row]
    keys: dict[str, Any] = field(default_factory=dict)
    # One row counts as these many short ones, so that all tables take about as long.
    weight: int = 1
    architecture: str = "multi_head"
    script: str = "run_glue_like.py"

    def training_file(self, folder: Path) -> Path:
        return _write(self.training[: max(50, _TRAINING_ROWS // self.weight)], folder / f"{self.task}_train")

    def write(self, count: int, stem: Path) -> Rows:
        rows = [_numbered(row, at, at // len(self.timed)) for at, row in enumerate(islice(cycle(self.timed), count))]
        return Rows(_write(rows, stem), list(map(_input, rows)))


def all_inputs(data: Path) -> dict[str, Inputs]:
    def read(name: str, shuffled: bool = True, **columns: str) -> list[Row]:
        """`columns` maps our names to the file's."""
        table = pd.read_csv(data / name) if name.endswith(".csv") else pd.read_json(data / name, lines=True)
        rows = table[list(columns.values())].set_axis(list(columns), axis=1).to_dict("records")
        return random.Random(0).sample(rows, len(rows)) if shuffled else rows

    def labelled(texts: list[str]) -> list[Row]:
        return [{"text": text, "label": label} for text, label in zip(texts, cycle(LABELS))]

    articles = json.loads((data / "squad2/dev-v2.0.json").read_text("utf-8"))["data"]
    paragraphs = [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]
    size = _PARAGRAPHS_OF_A_DOCUMENT
    documents = labelled([" ".join(paragraphs[at : at + size]) for at in range(0, len(paragraphs), size)])
    taught, intents = (read(f"banking77/{name}.csv", text="text", label="category") for name in ("train", "test"))
    short = labelled([row["text"] for row in intents])
    # Even a file of one row has the unknown label, as a run demands.
    unknown = {row["label"] for row in intents[:15]}
    taught = [row for row in taught if row["label"] not in unknown]
    intents = [row | {"label": "other"} if row["label"] in unknown else row for row in intents]
    slots = (read(f"snips/{name}.jsonl", tokens="tokens", tags="tags") for name in ("train", "test"))
    trivia = read("trivia/all.jsonl", text="question", choices="choices", label="label")
    answers = (
        read(f"trecqa/{name}.csv", False, query="qtext", text="atext", label="label") for name in ("train", "test")
    )
    return {
        "short": Inputs("label", short, short, architecture="qa_head"),
        "long": Inputs("label", short, labelled(paragraphs), weight=10, architecture="qa_head"),
        "tagging": Inputs("slots", *slots, script="run_ner_like.py"),
        "multiple_choice": Inputs("trivia", trivia[:_TRAINING_ROWS], trivia[_TRAINING_ROWS:], weight=5),
        "ranking": Inputs("answers", *answers, {"query_column": "query"}, weight=2),
        "windows": Inputs("topic", documents, documents, weight=100),
        "none_of_these": Inputs("intent", taught, intents, {"unknown_label": "other", "min_precision": 0.9}),
    }
