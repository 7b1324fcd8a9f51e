"""`ask` on an NLI checkpoint: its speed beside the stock pipeline, and what the wording of a question does.

python -m benchmarks.zero_shot {speed,wording} --data_dir DIR [--model NAME] [--rows N] [--precision NAME]
"""

import argparse
import csv
import json
import random
from pathlib import Path
from statistics import median
from time import perf_counter
from unittest.mock import patch

import numpy as np
from sklearn.metrics import f1_score
from transformers import pipeline

from hf_unify import Predictor
from hf_unify.inference import entailment
from hf_unify.modeling.encoder.precision import DTYPES

TICKETS = Path(__file__).parents[1] / "configs/demo/tickets_train.csv"
PEOPLE, SPECIES, DATABASES = "artist|athlete|office holder", "animal|plant", "oracle|hibernate|linq"
# The set, a question, the same as a statement, and the column and its values that mean yes.
QUESTIONS = (
    ("tickets", "Is it urgent?", "It is urgent.", "urgent", "yes"),
    ("tickets", "Is the customer angry?", "The customer is angry.", "frustration", "3|4"),
    ("tickets", "Does the customer have a billing problem?", "The customer has a billing problem.", "team", "billing"),
    ("tickets", "Is this message about a delivery?", "This message is about a delivery.", "team", "shipping"),
    ("snips", "Does the user want to know the weather?", "The user wants to know the weather.", "intent", "GetWeather"),
    ("snips", "Is the user booking a restaurant?", "The user is booking a restaurant.", "intent", "BookRestaurant"),
    ("snips", "Is it about music?", "It is about music.", "intent", "PlayMusic|AddToPlaylist"),
    ("dbpedia14", "Is this a person?", "This is a person.", "label", PEOPLE),
    ("dbpedia14", "Does the text describe a living species?", "The text describes a living species.", "label", SPECIES),
    ("stackoverflow", "Is the question about a database?", "The question is about a database.", "label", DATABASES),
)


def sampled(data: Path, name: str, count: int) -> list[dict[str, str]]:
    if name == "snips":
        rows = [json.loads(line) for line in (data / "snips/dev.jsonl").read_text(encoding="utf-8").splitlines()]
        rows = [row | {"text": " ".join(row["tokens"])} for row in rows]
    else:
        with (TICKETS if name == "tickets" else data / name / "train.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
    return random.Random(1).sample(rows, count)


def wording(predictor: Predictor, options: argparse.Namespace) -> None:
    def f1(question: str) -> float:
        records = predictor.ask(question, [row["text"] for row in rows])
        return float(f1_score(truths, [record["prediction"] == "yes" for record in records]))

    print("| Question | F1 as written | Reworded by ask | As a true statement |\n|---|---|---|---|")
    table = []
    for name, question, statement, column, yeses in QUESTIONS:
        rows = sampled(options.data_dir, name, options.rows or 200)
        truths = [row[column] in yeses.split("|") for row in rows]
        with patch.object(entailment, "as_statement", str):
            as_written = f1(question)
        table.append([as_written, f1(question), f1(statement)])
        print(f"| {question} | {' | '.join(f'{score:.2f}' for score in table[-1])} |", flush=True)
    print(f"| Mean | {' | '.join(f'{score:.2f}' for score in np.mean(table, 0))} |")


def speed(predictor: Predictor, options: argparse.Namespace) -> None:
    texts = [row["text"] for row in sampled(options.data_dir, "dbpedia14", options.rows or 24)]
    labels = sorted({row["label"] for row in sampled(options.data_dir, "dbpedia14", 1000)})
    stock = pipeline("zero-shot-classification", options.model, dtype=DTYPES[predictor.answerer.precision])

    def ours(texts: list[str]) -> list[list[float]]:
        return [list(one["scores"].values()) for one in predictor.ask("This text is about {label}.", texts, labels)]

    def theirs(texts: list[str]) -> list[list[float]]:
        # A text's labels as one batch have the least padding.
        replies = stock(texts, labels, hypothesis_template="This text is about {}.", batch_size=len(labels))
        return [[one["scores"][one["labels"].index(label)] for label in labels] for one in replies]

    scores, seconds = {run: np.array(run(texts)) for run in (ours, theirs)}, {ours: [], theirs: []}
    for run in (ours, theirs) * options.rounds:
        started = perf_counter()
        run(texts)
        seconds[run].append(perf_counter() - started)
    print(f"In {predictor.answerer.precision}, scores differ by {np.abs(scores[ours] - scores[theirs]).max():.1e}.")
    for name, run in (("ask", ours), ("The pipeline", theirs)) if options.rounds else ():
        print(f"{name}: {len(texts) / median(seconds[run]):.2f} texts a second, with {len(labels)} labels")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("speed", "wording"))
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--model", default="cross-encoder/nli-MiniLM2-L6-H768")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision")
    options = parser.parse_args()
    predictor = Predictor.from_pretrained(options.model, precision=options.precision)
    {"speed": speed, "wording": wording}[options.what](predictor, options)


if __name__ == "__main__":
    main()
