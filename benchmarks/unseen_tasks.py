"""A question model's accuracy on tasks that it was not trained on, beside three baselines.

python -m benchmarks.unseen_tasks MODEL --data_dir DIR [--only NAME ...] [--nli_rows N]
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import torch
from sentence_transformers import SentenceTransformer
from transformers import pipeline

from hf_unify import Predictor, Source
from hf_unify.data.readers.stream import stream_rows
from hf_unify.modeling.encoder.precision import DTYPES

from .labelled_sets import TREC_NAMES

NLI = "cross-encoder/nli-MiniLM2-L6-H768"


class Unseen(NamedTuple):
    name: str
    question: str
    # The same as a statement, which is what an NLI model takes.
    hypothesis: str
    texts: list[str]
    answers: list[str]


def _rows(path: Path, *column_names: str) -> list[dict[str, str]]:
    return pa.concat_tables(stream_rows(path, Source(column_names=list(column_names) or None))).to_pylist()


def unseen_tasks(data: Path) -> Iterator[Unseen]:
    about = ("Is it about {label}?", "This text is about {}.")
    # For choosing among designs, so that the other two choose nothing: articles that the training mix does not have.
    rows = _rows(data / "squad2/by_article/validation.json")
    yield Unseen(
        "articles", *about, [row["question"] for row in rows], [row["title"].replace("_", " ") for row in rows]
    )
    names = (data / "ag_news/classes.txt").read_text().split()
    rows = _rows(data / "ag_news/test.csv", "label", "title", "description")
    texts = [f"{row['title']}. {row['description']}" for row in rows]
    yield Unseen("ag_news", *about, texts, [names[int(row["label"]) - 1] for row in rows])
    rows = _rows(data / "trec/test.csv")
    asks_for = ("Does it ask for a {label}?", "This question asks for a {}.")
    yield Unseen("trec", *asks_for, [row["text"] for row in rows], [TREC_NAMES[row["coarse"]] for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=["ag_news", "trec"], help="of articles, ag_news and trec")
    parser.add_argument("--nli_rows", type=int, default=1000, help="a seeded sample for the slow NLI pipeline")
    options = parser.parse_args()
    predictor = Predictor.from_pretrained(options.model)
    dtype = DTYPES[predictor.answerer.precision]
    untrained = SentenceTransformer(predictor.model.config.base_model, model_kwargs={"dtype": dtype})
    print(f"| Task | Rows | Majority | Cosine, label | Cosine, question | hf_unify | NLI pipeline |\n{'|---' * 7}|")
    for task in (task for task in unseen_tasks(options.data_dir) if task.name in options.only):
        labels, vectors = sorted(set(task.answers)), untrained.encode(task.texts, convert_to_tensor=True).float()
        columns = [[Counter(task.answers).most_common(1)[0][0]] * len(task.texts)]
        for wording in ("{label}", task.question):
            meanings = untrained.encode(
                [wording.format(label=label) for label in labels], convert_to_tensor=True
            ).float()
            columns.append([labels[at] for at in torch.argmax(untrained.similarity(vectors, meanings), dim=1)])
        columns.append([record["prediction"] for record in predictor.ask(task.question, task.texts, labels=labels)])
        lines = [(range(len(task.texts)), [dict(enumerate(column)) for column in columns])]
        if options.nli_rows:
            sample = sorted(random.Random(0).sample(range(len(task.texts)), min(options.nli_rows, len(task.texts))))
            classify = pipeline("zero-shot-classification", NLI, dtype=dtype)
            replies = classify(
                [task.texts[row] for row in sample], labels, hypothesis_template=task.hypothesis, batch_size=len(labels)
            )
            with_nli = [*lines[0][1], {row: reply["labels"][0] for row, reply in zip(sample, replies, strict=True)}]
            lines = [*(lines if len(sample) < len(task.texts) else []), (sample, with_nli)]
        for rows, said in lines:
            scores = [f"{sum(column[row] == task.answers[row] for row in rows) / len(rows):.3f}" for column in said]
            print(f"| {task.name} | {len(rows):,} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
