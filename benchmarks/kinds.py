"""Tagging, multiple choice, ranking, long texts and "none of these", each beside its peer.

python -m benchmarks.kinds --data_dir DIR [--only NAME ...] [--for_tuning] [--key value ...]

Further flags go to hf_unify's training runs. Only `tagging_speed` needs a quiet machine.
"""

import argparse
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from seqeval.metrics import f1_score
from transformers import AutoTokenizer, pipeline

from hf_unify import Predictor, Source, Task, UnifyTrainer, UnifyTrainingArguments
from hf_unify.cli.main import main as hf_unify

from .stock_classes import read_tagged, stock_chooser, stock_tagger
from .training import Stopwatch
from .workloads import MINILM

BERT_CASED = "google-bert/bert-base-cased"
_WNUT = {"learning_rate": 5e-5, "per_device_train_batch_size": 16, "num_train_epochs": 3}
_OPENBOOKQA = {"learning_rate": 1e-4, "per_device_train_batch_size": 32, "num_train_epochs": 1}
_DECIDING = {
    "refund": ["I want my money back.", "Please refund the full amount to my card.", "We ask to be repaid in full."],
    "repair": [
        "Please send someone to fix it.",
        "I would like to have it repaired.",
        "It needs mending by a technician.",
    ],
}


@dataclass
class Bench:
    data: Path
    folder: Path
    # The name of the split to score.
    split: str
    flags: list[str]
    with_peers: bool

    def train(self, **settings: Any) -> Predictor:
        flags = [part for key, value in settings.items() for part in (f"--{key}", str(value))]
        assert hf_unify(["train", *flags, "--output_dir", str(self.folder / "model"), *self.flags]) == 0
        return Predictor.from_pretrained(self.folder / "model")

    def stock_f1(self, name: str, encoder: str, settings: dict[str, Any]) -> float:
        tag = stock_tagger(encoder, read_tagged(self.data / name / "train.conll"), settings)
        test = read_tagged(self.data / name / f"{self.split}.conll")
        return f1_score([tags for _, tags in test], [tag(words) for words, _ in test])


def wnut(bench: Bench) -> dict[str, float]:
    """Both train on all the rows, and keep the last step."""
    model = bench.train(
        model_name_or_path=BERT_CASED, train_file=bench.data / "wnut17/train.conll", validation_fraction=0, **_WNUT
    )
    scores = {"hf_unify": model.evaluate(None, bench.data / f"wnut17/{bench.split}.conll")["f1"]}
    return scores | ({"stock": bench.stock_f1("wnut17", BERT_CASED, _WNUT)} if bench.with_peers else {})


def tagging_speed(bench: Bench) -> dict[str, float]:
    """Rows a second over all three epochs, since ours grow faster as layers freeze."""
    sentences, settings = read_tagged(bench.data / "wnut17/train.conll")[::21], _WNUT | {"num_train_epochs": 3}
    ours, stock = Stopwatch(len(sentences)), Stopwatch(len(sentences))
    args = UnifyTrainingArguments(str(bench.folder), save_strategy="no", **settings)
    source = Source(pd.DataFrame(sentences, columns=["tokens", "tags"]), validation_fraction=0)
    UnifyTrainer(BERT_CASED, args, [(Task("entities"), source)], callbacks=[ours]).train()
    stock_tagger(BERT_CASED, sentences, settings, is_sorted=True, callbacks=[stock])
    speeds = {"hf_unify": 1 / fmean(ours.laps), "stock": 1 / fmean(stock.laps)}
    return speeds | {"ratio": speeds["hf_unify"] / speeds["stock"]}


def crossner(bench: Bench) -> dict[str, float]:
    model = bench.train(train_file=bench.data / "crossner_ai/train.conll")
    scores = {"hf_unify": model.evaluate(None, bench.data / f"crossner_ai/{bench.split}.conll")["f1"]}
    for rate in (1e-4, 3e-4, 1e-3) if bench.with_peers else ():
        settings = {"learning_rate": rate, "per_device_train_batch_size": 8, "num_train_epochs": 20}
        scores[f"stock at {rate:g}"] = bench.stock_f1("crossner_ai", MINILM, settings)
    return scores


def snips(bench: Bench) -> dict[str, float]:
    files = {
        f"{key}_file": bench.data / f"snips/{name}.jsonl" for key, name in (("train", "train"), ("validation", "dev"))
    }
    model = bench.train(**{"tasks.intent.label_column": "intent", "tasks.slots.label_column": "tags"}, **files)
    test = bench.data / f"snips/{bench.split}.jsonl"
    return {
        "intent accuracy": model.evaluate("intent", test)["accuracy"],
        "slot F1": model.evaluate("slots", test)["f1"],
    }


def stock_ner(bench: Bench) -> dict[str, float]:
    """The texts on which our entities are the stock pipeline's, with each word tagged by its first token."""
    name, lines = "dslim/bert-base-NER", (bench.data / "uner_ewt/test.iob2").read_text(encoding="utf-8").splitlines()
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")]
    theirs = pipeline("token-classification", name, aggregation_strategy="first")(texts)
    ours = Predictor.from_pretrained(name, precision="fp32").predict(None, texts)
    same = [
        [(one["start"], one["end"], one["label"]) for one in record["prediction"]]
        == [(one["start"], one["end"], one["entity_group"]) for one in entities]
        for record, entities in zip(ours, theirs, strict=True)
    ]
    return {"texts": len(texts), "the same": sum(same)}


def openbookqa(bench: Bench) -> dict[str, float]:
    train, test = (bench.data / f"openbookqa/{name}.jsonl" for name in ("train", bench.split))
    scores = {
        "hf_unify": bench.train(train_file=train, validation_fraction=0, **_OPENBOOKQA).evaluate(None, test)["accuracy"]
    }
    if bench.with_peers:
        training, rows = (
            list(map(json.loads, path.read_text(encoding="utf-8").splitlines())) for path in (train, test)
        )
        choose = stock_chooser(MINILM, training, _OPENBOOKQA)
        scores["stock"] = sum(choose(row) == row["label"] for row in rows) / len(rows)
    return scores


def trecqa(bench: Bench) -> dict[str, float]:
    """MAP over the questions that have a right answer."""
    from sentence_transformers import CrossEncoder
    from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator

    name, path = "cross-encoder/ms-marco-MiniLM-L6-v2", bench.data / f"trecqa/{bench.split}.csv"
    columns = {"text_columns": ["qtext", "atext"], "label_column": "label", "query_column": "qtext"}
    samples = [
        {"query": query, "positive": list(rows.atext[rows.label == 1]), "negative": list(rows.atext[rows.label == 0])}
        for query, rows in pd.read_csv(path).groupby("qtext")
        if rows.label.any()
    ]
    return {
        "hf_unify": Predictor.from_pretrained(name, precision="fp32").evaluate(None, path, **columns)["map"],
        "CrossEncoder": CrossEncoderRerankingEvaluator(samples)(CrossEncoder(name))["map"],
    }


def long_texts(bench: Bench) -> dict[str, float]:
    """Wikipedia paragraphs of 3,000 tokens in all, with one deciding sentence between two of theirs."""
    paragraphs = json.loads((bench.data / "squad2/train-roundtrip.json").read_bytes())["data"]
    sentences = [part for article in paragraphs for one in article["paragraphs"] for part in one["context"].split(". ")]
    draw, tokenizer = random.Random(bench.split), AutoTokenizer.from_pretrained(MINILM)

    def documents(pool: list[str], count: int) -> pd.DataFrame:
        rows = []
        for label in list(_DECIDING) * (count // 2):
            begin = draw.randrange(len(pool) - 300)
            ends = np.cumsum(
                [len(ids) + 1 for ids in tokenizer(pool[begin : begin + 300], add_special_tokens=False).input_ids]
            )
            parts = [f"{part}." for part in pool[begin : begin + ends.searchsorted(3000)]]
            parts.insert(draw.randint(0, len(parts)), draw.choice(_DECIDING[label]))
            rows.append({"text": " ".join(parts), "label": label})
        return pd.DataFrame(rows)

    documents(sentences[: len(sentences) // 2], 120).to_csv(bench.folder / "train.csv", index=False)
    model, test = bench.train(train_file=bench.folder / "train.csv"), documents(sentences[len(sentences) // 2 :], 100)
    return {way: model.evaluate(None, test, long_texts=way)["accuracy"] for way in ("windows", "start")}


def none_of_these(bench: Bench) -> dict[str, float]:
    """The peer is the lowest threshold on the same model's top probability that has the precision on validation."""
    rows = {name: pd.read_csv(bench.data / f"hwu64/{name}.csv") for name in ("train", "valid", "test")}
    unknown = random.Random(0).sample(sorted(set(rows["train"].label)), 14)
    rows["train"] = rows["train"][~rows["train"].label.isin(unknown)]
    for name in rows:
        rows[name] = rows[name].assign(label=rows[name].label.mask(rows[name].label.isin(unknown), "other"))
        rows[name].to_csv(bench.folder / f"{name}.csv", index=False)
    files = {"train_file": bench.folder / "train.csv", "validation_file": bench.folder / "valid.csv"}
    model = bench.train(**files, unknown_label="other", min_precision=0.9)

    def answers(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        records = pd.DataFrame(model.predict(None, table.text))
        is_right = [
            max(scores, key=scores.get) == label for scores, label in zip(records.scores, table.label, strict=True)
        ]
        return records.score.to_numpy(), np.array(is_right), records.prediction.notna().to_numpy()

    top, is_right, _ = answers(rows["valid"])
    threshold = min(cut for cut in top if is_right[top >= cut].mean() >= 0.9)
    top, is_right, is_answered = answers(rows["test" if bench.split == "test" else "valid"])
    return {
        f"{name}, {key}": value
        for name, marks in (("hf_unify", is_answered), ("top probability", top >= threshold))
        for key, value in (("precision", is_right[marks].mean()), ("coverage", marks.mean()))
    }


RACES: dict[str, Callable[[Bench], dict[str, float]]] = {
    race.__name__: race
    for race in (wnut, tagging_speed, crossner, snips, stock_ner, openbookqa, trecqa, long_texts, none_of_these)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=RACES, default=RACES)
    parser.add_argument("--for_tuning", action="store_true", help="score the validation files, and no test file")
    parser.add_argument("--without_peers", action="store_true", help="train no stock class")
    options, flags = parser.parse_known_args()
    for name in options.only:
        with TemporaryDirectory() as folder:
            bench = Bench(
                options.data_dir,
                Path(folder),
                "dev" if options.for_tuning else "test",
                flags,
                not options.without_peers,
            )
            scores = RACES[name](bench)
        print(f"| {name} | {' | '.join(f'{key}: {value:.4g}' for key, value in scores.items())} |", flush=True)


if __name__ == "__main__":
    main()
