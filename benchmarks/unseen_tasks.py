"""Question models' accuracy on tasks that they were not trained on, beside the untrained encoder and NLI pipelines.

python -m benchmarks.unseen_tasks MODEL ... --data_dir DIR [--nli MODEL ...] [--rows N] [--for_tuning]

With --for_tuning it scores other tasks, which may choose settings. Seconds are those of all the tasks' answers.
"""

import argparse
import json
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd
import torch
from transformers import pipeline

from hf_unify import Predictor
from hf_unify.modeling.encoder.precision import DTYPES, native_precision

from .labelled_sets import labelled_set
from .workloads import MINILM

# Each as a question, and as the statement that an NLI model takes.
_TOPIC = ("Is it about {label}?", "This text is about {}.")
_SENTIMENT = ("Is the sentiment {label}?", "The sentiment is {}.")
_TEST_TASKS = {
    "trec": ("Does it ask for a {label}?", "This question asks for a {}."),
    "ag_news": _TOPIC,
    "sst2": _SENTIMENT,
    "emotion": ("Does it express {label}?", "This text expresses {}."),
    "hwu64": _TOPIC,
    "banking77": _TOPIC,
}
# GoEmotions' numbers for joy, love, gratitude and admiration; and for anger, disgust, sadness and disappointment.
_POLARITY = dict.fromkeys(("17", "18", "15", "0"), "positive") | dict.fromkeys(("2", "11", "25", "9"), "negative")
_SORTS = {"who": "person", "where": "place", "when": "date", "how many": "amount", "why": "reason"}


class Unseen(NamedTuple):
    name: str
    question: str
    hypothesis: str
    labels: list[str]
    rows: pd.DataFrame


# A task's texts to their labels.
Contender = Callable[[Unseen], list[str]]


def _questions_by_sort(data: Path) -> pd.DataFrame:
    """SQuAD's questions whose first words show what sort of answer they want."""
    articles = json.loads((data / "squad2/by_article/train.json").read_text(encoding="utf-8"))["data"]
    texts = pd.json_normalize(articles, ["paragraphs", "qas"]).question
    labels = texts.str.lower().str.extract(f"^({'|'.join(_SORTS)}) ")[0].map(_SORTS)
    return pd.DataFrame({"text": texts, "label": labels}).dropna().groupby("label").head(100)


def _tuning_sets(data: Path) -> Iterator[tuple[str, tuple[str, str], pd.DataFrame]]:
    for name in ("dbpedia14", "stackoverflow"):
        yield name, _TOPIC, pd.read_csv(data / name / "test.csv")
    snips = pd.read_json(data / "snips/dev.jsonl", lines=True)
    intents = [re.sub(r"(?<=.)(?=[A-Z])", " ", intent).lower() for intent in snips.intent]
    yield "snips", _TOPIC, pd.DataFrame({"text": snips.tokens.str.join(" "), "label": intents})
    hotels = pd.read_json(data / "nlupp/hotels.jsonl", lines=True).explode("intents")
    banking = pd.read_json(data / "nlupp/banking.jsonl", lines=True).intents.explode()
    hotels = hotels[hotels.intents.notna() & ~hotels.intents.isin(banking)].drop_duplicates("text", keep=False)
    yield "hotels", _TOPIC, hotels.rename(columns={"intents": "label"})
    yield "answer_sorts", ("Is it looking for a {label}?", "It is looking for a {}."), _questions_by_sort(data)
    # The general model trains on these comments' emotions, so here only the two labels are new.
    comments = pd.read_csv(data / "goemotions/dev.tsv", sep="\t", names=["text", "label", "id"])
    yield "polarity", _SENTIMENT, comments.assign(label=comments.label.map(_POLARITY)).dropna()


def unseen_tasks(data: Path, for_tuning: bool = False, most_rows: int | None = None) -> list[Unseen]:
    tests = ((name, wording, labelled_set(data, name, whole_test=True).test) for name, wording in _TEST_TASKS.items())
    tasks = []
    for name, wording, rows in _tuning_sets(data) if for_tuning else tests:
        rows = rows.assign(label=rows.label.str.replace("_", " "))
        tasks.append(Unseen(name, *wording, sorted(set(rows.label)), rows.sample(frac=1, random_state=0)[:most_rows]))
    return tasks


def asked(model: str | Path) -> Contender:
    predictor = Predictor.from_pretrained(model)
    return lambda task: [
        record["prediction"] for record in predictor.ask(task.question, task.rows.text.tolist(), labels=task.labels)
    ]


def cosine(encoder: str, with_question: bool) -> Contender:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(encoder)

    def answer(task: Unseen) -> list[str]:
        wordings = [task.question.format(label=label) if with_question else label for label in task.labels]
        nearest = model.similarity(model.encode(task.rows.text.tolist()), model.encode(wordings)).argmax(1)
        return [task.labels[at] for at in nearest]

    return answer


def nli_pipeline(model: str) -> Contender:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    classify = pipeline("zero-shot-classification", model, dtype=DTYPES[native_precision(device)], device=device)

    def answer(task: Unseen) -> list[str]:
        options = {"hypothesis_template": task.hypothesis, "batch_size": len(task.labels)}
        return [reply["labels"][0] for reply in classify(task.rows.text.tolist(), task.labels, **options)]

    return answer


def accuracies(contender: Contender, tasks: list[Unseen]) -> list[float]:
    return [(task.rows.label == contender(task)).mean() for task in tasks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--encoder", default=MINILM, help="the untrained one")
    parser.add_argument("--nli", nargs="+", default=[], help="models for the stock zero-shot pipeline")
    parser.add_argument("--rows", type=int, help="a seeded sample of each task")
    parser.add_argument("--for_tuning", action="store_true")
    options = parser.parse_args()
    tasks = unseen_tasks(options.data_dir, options.for_tuning, options.rows)
    contenders = {
        "Cosine with the label": cosine(options.encoder, with_question=False),
        "Cosine with the question": cosine(options.encoder, with_question=True),
        **{f"ask, {model}": asked(model) for model in options.models},
        **{f"Pipeline, {model}": nli_pipeline(model) for model in options.nli},
    }
    print(f"| Accuracy | {' | '.join(task.name for task in tasks)} | Mean | Seconds |\n{'|---' * (len(tasks) + 3)}|")
    for name, contender in contenders.items():
        started, scores = time.perf_counter(), accuracies(contender, tasks)
        cells = " | ".join(f"{score:.3f}" for score in (*scores, fmean(scores)))
        print(f"| {name} | {cells} | {time.perf_counter() - started:.1f} |", flush=True)


if __name__ == "__main__":
    main()
