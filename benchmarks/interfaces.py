"""Seconds through each interface as the rows grow, around an encoder so small that everything else shows.

python -m benchmarks.interfaces --data_dir DIR [--rows N ...] [--texts short long] [--only TEXT]
"""

import argparse
import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from scipy.special import expit
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hf_unify import Predictor, Source
from hf_unify.modeling.kinds.sentence.calibration import best_threshold, fit_sigmoid

from .workloads import BERT, banking

TINY = "google/bert_uncased_L-2_H-128_A-2"
LABELS = ["cards", "loans", "fees", "travel", "fraud"]
QUESTIONS = {"label": {"type": "choice", "criteria": dict.fromkeys(LABELS)}}
# A request holds one row, so more of them show nothing new.
_MOST_REQUESTS = 1000
_WARM_UP = "The first call sets things up."
_SCRIPT = Path(__file__).parents[1] / "run_scripts/run_glue_like.py"
# A process starts with its parent's peak, so a small one stands between.
_PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Rows(NamedTuple):
    texts: list[str]
    file: Path


def write_rows(texts: list[str], count: int, file: Path) -> Rows:
    """Numbered, so that no two rows are alike; out of order, so that the numbers take as many tokens in any file."""
    numbered = [f"{text} {at * 7919 % 1_000_003}" for at, text in zip(range(count), cycle(texts))]
    with open(file, "w", encoding="utf-8", newline="") as opened:
        csv.writer(opened).writerows([("text", "label"), *zip(numbered, cycle(LABELS))])
    return Rows(numbered, file)


def run(folder: Path, *arguments: Any) -> str:
    """Runs a module of Python, and gives its peak memory."""
    environment = os.environ | {"HF_DATASETS_CACHE": tempfile.mkdtemp(dir=folder)}
    command = [sys.executable, "-c", _PRINT_PEAK, sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return f"{int(done.stdout.split()[-1]) * 1024 / 1e9:.1f} GB"


def build_model(folder: Path, texts: list[str], data: Path) -> None:
    """One question-head model with a sentence task and a span task, on a single layer."""
    AutoModel.from_pretrained(TINY, num_hidden_layers=1).save_pretrained(folder / "encoder")
    AutoTokenizer.from_pretrained(TINY).save_pretrained(folder / "encoder")
    tasks = {
        "label": {"train_file": str(write_rows(texts, 200, folder / "train.csv").file), "label_column": "label"},
        "span": {"train_file": str(data / "squad2/by_article/validation.json"), "max_train_samples": 200},
    }
    config = {"model_name_or_path": str(folder / "encoder"), "architecture": "qa_head", "num_train_epochs": 1}
    (folder / "config.json").write_text(json.dumps(config | {"tasks": tasks, "output_dir": str(folder / "model")}))
    run(folder, "hf_unify", "train", folder / "config.json")
    run(folder, "hf_unify", "export", folder / "model", folder / "served", "--serve")


@contextmanager
def server(folder: Path) -> Iterator[Callable[[str], None]]:
    """`transformers serve` on a free port of this machine, and a way to ask it about a text."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder / "served", "--trust-remote-code"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with open(folder / "server.log", "w") as log:
        process = psutil.Popen(
            [*command, "--host=127.0.0.1", f"--port={port}"], stdout=log, stderr=log, env=environment
        )

    def ask(text: str) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            request = json.dumps({"state": text, "questions": QUESTIONS})
            connection.request("POST", "/v1/systemone", request, {"Content-Type": "application/json"})
            assert "answers" in json.load(connection.getresponse())

    try:
        while not any(one.status == psutil.CONN_LISTEN for one in process.net_connections()):
            assert process.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.2)
        ask(_WARM_UP)
        yield ask
    finally:
        for one in [*process.children(recursive=True), process]:
            one.kill()


def interfaces(folder: Path, ask: Callable[[str], None]) -> dict[str, Callable[[Rows], Any]]:
    """Commands start cold, with an empty cache. The others have their model loaded."""
    model, command = str(folder / "model"), partial(run, folder, "hf_unify")
    training = ("--model_name_or_path", folder / "encoder", "--max_steps", 10, "--label_column", "label")
    launch = (
        "accelerate.commands.launch",
        _SCRIPT,
        *training,
        "--output_dir",
        folder / "run",
        "--overwrite_output_dir",
    )
    predictor = Predictor.from_pretrained(model)
    classify, decide, answer = (
        pipeline(name, model, trust_remote_code=True)
        for name in ("text-classification", "decision", "question-answering")
    )
    predictor.predict("label", [_WARM_UP])
    classify(_WARM_UP)
    decide({"state": _WARM_UP, "questions": QUESTIONS})
    answer(_WARM_UP, _WARM_UP)
    return {
        "Script: 10 steps, evaluate, save": lambda rows: run(
            folder, *launch, "--train_file", folder / "train.csv", "--validation_file", rows.file
        ),
        "`check`": lambda rows: command(
            "check", *training, "--train_file", folder / "train.csv", "--validation_file", rows.file
        ),
        "`evaluate`": lambda rows: command("evaluate", model, rows.file, "--task", "label"),
        "`predict`": lambda rows: command("predict", model, rows.file, "--task=label", "--output", folder / "out.csv"),
        "`Predictor.predict`": lambda rows: predictor.predict("label", rows.texts),
        "`Predictor.ask`": lambda rows: predictor.ask("Is it to do with {label}?", rows.texts, LABELS),
        "`Predictor.evaluate`": lambda rows: predictor.evaluate(
            "label", rows.file, Source(cache_dir=tempfile.mkdtemp(dir=folder))
        ),
        "Pipeline: `text-classification`": lambda rows: classify(rows.texts),
        "Pipeline: `decision`": lambda rows: decide([{"state": text, "questions": QUESTIONS} for text in rows.texts]),
        "Pipeline: `question-answering`": lambda rows: answer(["What is it about?"] * len(rows.texts), rows.texts),
        "Server": lambda rows: [ask(text) for text in rows.texts],
        "Fitting temperature and threshold": lambda rows: calibrate(len(rows.texts)),
    }


def calibrate(rows: int) -> None:
    """On random logits for five labels, of which any number may apply."""
    logits, noise = np.random.default_rng(0).normal(size=(2, rows, len(LABELS)))
    fit_sigmoid(logits, logits > noise)
    best_threshold(expit(logits), logits > noise, "micro_f1")


def saving_and_loading(folder: Path) -> None:
    """BERT-base beside the stock class. Weights are read when first used, so loading ends with one answer."""
    stock = AutoModelForSequenceClassification.from_pretrained(BERT)
    tokenizer, ours, theirs = AutoTokenizer.from_pretrained(BERT), str(folder / "ours"), str(folder / "stock")

    def save_stock() -> None:
        stock.save_pretrained(theirs)
        tokenizer.save_pretrained(theirs)

    save_stock()
    model, text = Predictor.from_pretrained(theirs).model, "One short text."
    model.save_pretrained(ours)
    print("\n| BERT-base | hf_unify | Stock |\n|---|---|---|")
    loading = timed(lambda: Predictor.from_pretrained(ours).predict(None, [text]))
    print(f"| Load and answer | {loading} | {timed(lambda: pipeline('text-classification', theirs)(text))} |")
    print(f"| Save | {timed(lambda: model.save_pretrained(folder / 'again'))} | {timed(save_stock)} |")


def timed(work: Callable[[], Any], at_least: float = 0.0) -> str:
    """The mean over as many runs as fill `at_least` seconds, so that a short job bears its share of Python's pauses."""
    started, result, runs = time.perf_counter(), work(), 1
    while time.perf_counter() - started < at_least:
        result, runs = work(), runs + 1
    return f"{(time.perf_counter() - started) / runs:.3g}" + (f" ({result})" if isinstance(result, str) else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000, 10_000, 100_000])
    parser.add_argument("--texts", nargs="+", choices=["short", "long"], default=["short", "long"])
    parser.add_argument("--only", nargs="+", default=[""], help="interfaces whose names hold one of these")
    options = parser.parse_args()
    articles = json.loads((options.data_dir / "squad2/dev-v2.0.json").read_text("utf-8"))["data"]
    texts = {
        "short": banking(options.data_dir, TINY).texts()[0],
        "long": [paragraph["context"] for article in articles for paragraph in article["paragraphs"]],
    }
    with tempfile.TemporaryDirectory() as name:
        build_model(folder := Path(name), texts["short"], options.data_dir)
        with server(folder) as ask:
            chosen = {key: use for key, use in interfaces(folder, ask).items() if any(map(key.count, options.only))}
            for length in options.texts:
                sizes = [write_rows(texts[length], count, folder / f"{count}.csv") for count in options.rows]
                print(f"\n| {length} texts | {' | '.join(f'{count:,}' for count in options.rows)} |")
                print("|---" * (len(sizes) + 1) + "|")
                for key, use in chosen.items():
                    cells = (
                        "" if key == "Server" and len(rows.texts) > _MOST_REQUESTS else timed(partial(use, rows), 2)
                        for rows in sizes
                    )
                    print(f"| {key} | {' | '.join(cells)} |", flush=True)
        if options.only == [""]:
            saving_and_loading(folder)


if __name__ == "__main__":
    main()
