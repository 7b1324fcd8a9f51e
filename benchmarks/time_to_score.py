"""The time from a command's start to a saved model, and that model's test score, beside the tuned stock Trainer.

python -m benchmarks.time_to_score --data_dir DIR [--only NAME ...] [--seeds N] [--rates RATE ...] [--for_tuning]

The stock Trainer makes one run for each task. Its rate is the one that scores best, and only that run's time counts.
Further flags go to hf_unify's runs. Keep the machine quiet.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory

import pandas as pd

from hf_unify import Predictor

from .labelled_sets import labelled_set
from .workloads import BERT, MINILM

_RATES = {MINILM: (5e-5, 1e-4, 3e-4), BERT: (2e-5, 3e-5, 5e-5)}
_ONE_TASK = ("banking77", "emotion", "sst5", "sts", "stackoverflow", "trec")
_SAME_ROWS = ("three_tasks", "snips")
_TUNING_SHARE = 0.15


@dataclass
class Job:
    train: pd.DataFrame
    test: pd.DataFrame
    encoder: str = MINILM
    # The metric for each label column.
    metrics: dict[str, str] = field(default_factory=lambda: {"label": "accuracy"})


def _job(data: Path, name: str) -> Job:
    if name == "sst5":
        tables = (pd.read_csv(data / f"cs224n/ids-sst-{part}.csv", sep="\t") for part in ("train", "dev"))
        return Job(*(pd.DataFrame({"text": one.sentence, "label": one.sentiment.map(str)}) for one in tables))
    if name == "sts":
        names, options = ["text", "text_pair", "label"], {"sep": "\t", "quoting": csv.QUOTE_NONE}
        train = pd.read_csv(data / "glue/STS-B/train.tsv", **options)[["sentence1", "sentence2", "score"]]
        test = pd.read_csv(data / "glue/STS-B/original/sts-test.tsv", header=None, usecols=[4, 5, 6], **options)
        return Job(train.set_axis(names, axis=1), test[[5, 6, 4]].set_axis(names, axis=1), metrics={"label": "pearson"})
    if name == "snips":
        tables = (pd.read_json(data / f"snips/{part}.jsonl", lines=True) for part in ("train", "test"))
        return Job(*tables, metrics={"intent": "accuracy", "tags": "f1"})
    if name == "three_tasks":
        # TREC has two label columns, and the third is made from one of them.
        tables = (pd.read_csv(data / f"trec/{part}.csv") for part in ("train", "test"))
        with_third = (
            one.assign(named=one.coarse.isin(["HUM", "LOC"]).map({True: "yes", False: "no"})) for one in tables
        )
        return Job(*with_third, metrics=dict.fromkeys(("coarse", "fine", "named"), "accuracy"))
    rows = labelled_set(data, name, whole_test=True)
    return Job(rows.train, rows.test, BERT if name == "trec" else MINILM)


def _seconds(folder: Path, *command: object) -> float:
    """With an empty cache of data sets, as on a first run."""
    started, cold = time.perf_counter(), os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")}
    subprocess.run([sys.executable, "-m", *map(str, command)], env=cold, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def _run(
    job: Job, seed: int, flags: list[str], stock_task: tuple[str, float] | None = None
) -> tuple[float, list[float]]:
    """Seconds, and each task's score. With `stock_task`, the stock Trainer's for that column, at that rate."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        train, out = folder / "train.jsonl", folder / "model"
        job.train.to_json(train, orient="records", lines=True)
        if stock_task:
            seconds = _seconds(folder, "benchmarks.stock_run", job.encoder, train, *stock_task, seed, out)
            tasks = {stock_task[0]: None}
        else:
            tasks = {column: column for column in job.metrics}
            own = [part for column in tasks for part in (f"--tasks.{column}.label_column", column)]
            own += ["--model_name_or_path", job.encoder, "--train_file", train, "--output_dir", out, "--seed", seed]
            seconds = _seconds(folder, "hf_unify", "train", *own, *flags)
        model, texts = (
            Predictor.from_pretrained(out),
            [name for name in ("text", "text_pair", "tokens") if name in job.test],
        )
        return seconds, [
            model.evaluate(task, job.test, text_columns=texts, label_column=column)[job.metrics[column]]
            for column, task in tasks.items()
        ]


def race(job: Job, seeds: list[int], rates: list[float], flags: list[str]) -> tuple[float, str]:
    """Our lead, and a row of the table. The first seed chooses the rates."""
    ours, stock_seconds, stock_scores = [_run(job, seed, flags) for seed in seeds], 0.0, []
    for column in job.metrics:
        by_rate = {rate: _run(job, seeds[0], [], (column, rate)) for rate in rates}
        best = max(by_rate, key=lambda rate: by_rate[rate][1])
        runs = [by_rate[best], *(_run(job, seed, [], (column, best)) for seed in seeds[1:])]
        stock_seconds += fmean(seconds for seconds, _ in runs)
        stock_scores.append(f"{fmean(score for _, [score] in runs):.3f} at {best:g}")
    seconds = fmean(seconds for seconds, _ in ours)
    scores = [f"{fmean(by_seed):.3f}" for by_seed in zip(*(scores for _, scores in ours), strict=True)]
    lead = stock_seconds / seconds
    return lead, f"{', '.join(scores)} | {', '.join(stock_scores)} | {seconds:.0f} | {stock_seconds:.0f} | {lead:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=_ONE_TASK + _SAME_ROWS, default=_ONE_TASK + _SAME_ROWS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rates", nargs="+", type=float, help="the stock Trainer's, in place of the usual three")
    parser.add_argument("--for_tuning", action="store_true", help="score rows of the training file, and no test file")
    options, flags = parser.parse_known_args()
    print("| Work | Our score | Stock score | Our seconds | Stock seconds | Our lead |\n|---|---|---|---|---|---|")
    leads = []
    for name in options.only:
        job = _job(options.data_dir, name)
        if options.for_tuning:
            job.test = job.train.sample(frac=_TUNING_SHARE, random_state=0)
            job.train = job.train.drop(job.test.index)
        lead, row = race(job, list(range(options.seeds)), options.rates or _RATES[job.encoder], flags)
        leads += [lead] * (name in _ONE_TASK)
        print(f"| {name} | {row} |", flush=True)
    if leads:
        print(f"\nThe geometric mean of our lead on one task: {geometric_mean(leads):.2f}")


if __name__ == "__main__":
    main()
