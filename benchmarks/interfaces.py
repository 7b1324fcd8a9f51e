"""Seconds through each interface as the rows grow, around an encoder so small that everything else shows.

python -m benchmarks.interfaces --data_dir DIR [--rows N ...] [--inputs NAME ...] [--only TEXT ...] [--models DIR]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy.special import expit
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, pipeline

from hf_unify import Predictor, Source
from hf_unify.modeling.kinds.sentence.calibration import best_threshold, fit_sigmoid
from hf_unify.modeling.kinds.table import kind_of

from .interface_inputs import LABELS, Inputs, Rows, all_inputs
from .serving import ours, wait_for
from .workloads import BERT

TINY = "google/bert_uncased_L-2_H-128_A-2"
QUESTIONS = {"label": {"type": "choice", "criteria": dict.fromkeys(LABELS)}}
# More requests of one row show nothing new.
_MOST_REQUESTS = 1000
# A request of many rows stays within the server's default limits.
_ROWS_OF_A_REQUEST = 500
_SECONDS_OF_A_CELL = 0.5
_SCRIPTS = Path(__file__).parents[1] / "run_scripts"
# A process starts with its parent's peak, so a small one stands between.
_PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


Interfaces = dict[str, Callable[[Rows], Any]]


def run(folder: Path, *arguments: Any) -> str:
    """Runs a module of Python, and gives its peak memory."""
    environment = os.environ | {"HF_DATASETS_CACHE": tempfile.mkdtemp(dir=folder)}
    command = [sys.executable, "-c", _PRINT_PEAK, sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return f"{int(done.stdout.split()[-1]) * 1024 / 1e9:.1f} GB"


def build_models(folder: Path, inputs: dict[str, Inputs], data: Path) -> None:
    """On a single layer: a question-head model for the inputs that are asked about, and a multi-head one."""
    AutoModel.from_pretrained(TINY, num_hidden_layers=1).save_pretrained(folder / "encoder")
    AutoTokenizer.from_pretrained(TINY).save_pretrained(folder / "encoder")
    span = {"train_file": str(data / "squad2/by_article/validation.json"), "max_train_samples": 200}
    tasks: dict[str, dict[str, Any]] = {"qa_head": {"span": span}, "multi_head": {}}
    for one in inputs.values():
        files = {"train_file": one.training_file(folder), "validation_file": one.write(500, folder / one.task).file}
        tasks[one.architecture][one.task] = one.keys | {key: str(file) for key, file in files.items()}
    # Enough steps that the tagger finds entities, so that decoding has work to do.
    training = {"model_name_or_path": str(folder / "encoder"), "max_steps": 400, "learning_rate": 1e-3}
    training |= {"eval_strategy": "no", "save_strategy": "no"}
    for architecture, own in tasks.items():
        config = training | {"architecture": architecture, "tasks": own, "output_dir": str(folder / architecture)}
        (folder / "config.json").write_text(json.dumps(config))
        run(folder, "hf_unify", "train", folder / "config.json")
    run(folder, "hf_unify", "export", folder / "qa_head", folder / "served", "--serve")


def post(port: int, path: str, body: dict[str, Any]) -> None:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = json.load(response)
        assert response.status == 200, answer


@contextmanager
def stock_server(folder: Path) -> Iterator[Callable[[str], None]]:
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
        post(port, "/v1/systemone", {"state": text, "questions": QUESTIONS})

    try:
        while not any(one.status == psutil.CONN_LISTEN for one in process.net_connections()):
            assert process.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.2)
        yield ask
    finally:
        for one in [*process.children(recursive=True), process]:
            one.kill()


def commands(folder: Path, inputs: Inputs) -> Interfaces:
    """Each starts cold, with an empty cache."""
    model, command, task = folder / inputs.architecture, partial(run, folder, "hf_unify"), f"--task={inputs.task}"
    training = ["--model_name_or_path", folder / "encoder", "--max_steps", 10]
    training += [f"--{key}={value}" for key, value in inputs.keys.items()]
    training += ["--train_file", inputs.training_file(folder), "--validation_file"]
    launch = ("accelerate.commands.launch", _SCRIPTS / inputs.script, "--output_dir", folder / "run")
    return {
        "The script": lambda rows: run(folder, *launch, "--overwrite_output_dir", *training, rows.file),
        "`check`": lambda rows: command("check", *training, rows.file),
        "`evaluate`": lambda rows: command("evaluate", model, rows.file, task),
        "`predict`": lambda rows: command("predict", model, rows.file, task, "--output", folder / "out.csv"),
    }


def loaded(folder: Path, inputs: Inputs, port: int) -> Interfaces:
    """Those that any task has, each with its model loaded. `port` is that of `hf-unify serve`."""
    model, task = str(folder / inputs.architecture), inputs.task
    predictor = Predictor.from_pretrained(model)
    answer = pipeline(kind_of(predictor.tasks[task]).pipeline, model, trust_remote_code=True, task_name=task)

    def request(rows: Rows, size: int) -> None:
        for at in range(0, len(rows.inputs), size):
            post(port, "/predict", {"task": task, "inputs": rows.inputs[at : at + size]})

    return {
        "`Predictor.predict`": lambda rows: predictor.predict(task, rows.inputs),
        "`Predictor.evaluate`": lambda rows: predictor.evaluate(
            task, rows.file, Source(cache_dir=tempfile.mkdtemp(dir=folder))
        ),
        "The task's pipeline": lambda rows: answer(rows.inputs),
        "`serve`, many rows a request": partial(request, size=_ROWS_OF_A_REQUEST // inputs.weight),
        "`serve`, a request a row": partial(request, size=1),
    }


def asked(folder: Path, ask_server: Callable[[], Callable[[str], None]]) -> Interfaces:
    """Those that only a question head has."""
    model = str(folder / "qa_head")
    predictor = Predictor.from_pretrained(model)
    decide, answer = (pipeline(name, model, trust_remote_code=True) for name in ("decision", "question-answering"))
    return {
        "`Predictor.ask`": lambda rows: predictor.ask("Is it to do with {label}?", rows.inputs, LABELS),
        "The `decision` pipeline": lambda rows: decide([{"state": one, "questions": QUESTIONS} for one in rows.inputs]),
        "The `question-answering` pipeline": lambda rows: answer(["What is it about?"] * len(rows.inputs), rows.inputs),
        "`transformers serve`, a request a row": lambda rows: list(map(ask_server(), rows.inputs)),
        "Fitting a temperature and a threshold": lambda rows: calibrate(len(rows.inputs)),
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


def print_table(name: str, sizes: list[Rows], cold: Interfaces, warm: Interfaces, only: list[str]) -> None:
    print(f"\n| {name} | {' | '.join(f'{len(rows.inputs):,}' for rows in sizes)} |")
    print("|---" * (len(sizes) + 1) + "|")
    for key, use in (cold | warm).items():
        if not any(map(key.count, only)):
            continue
        if key in warm:
            use(sizes[0])
            skipped = [rows for rows in sizes if "a request a row" in key and len(rows.inputs) > _MOST_REQUESTS]
        else:
            # Start-up hides what a command spends on the sizes between.
            skipped = sizes[1:-1]
        cells = ("" if rows in skipped else timed(partial(use, rows), _SECONDS_OF_A_CELL) for rows in sizes)
        print(f"| {key} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000, 20_000], help="of short texts; fewer of long")
    parser.add_argument("--inputs", nargs="+", help="default: all, and then saving and loading")
    parser.add_argument("--only", nargs="+", default=[""], help="interfaces whose names hold one of these")
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models for the next run")
    options = parser.parse_args()
    inputs = all_inputs(options.data_dir)
    if unknown := {*(options.inputs or ())} - inputs.keys():
        parser.error(f"--inputs takes {', '.join(inputs)}, and not {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        folder = (options.models or Path(scratch)).resolve()
        if not (folder / "served").exists():
            build_models(folder, inputs, options.data_dir)

        @cache
        def port_of(architecture: str) -> int:
            wait_for(server := servers.enter_context(ours(folder / architecture)))
            return server.port

        ask_server = cache(lambda: servers.enter_context(stock_server(folder)))
        for name in options.inputs or inputs:
            one = inputs[name]
            sizes = [one.write(max(1, count // one.weight), Path(scratch) / str(count)) for count in options.rows]
            warm = loaded(folder, one, port_of(one.architecture))
            warm |= asked(folder, ask_server) if one.architecture == "qa_head" else {}
            print_table(name, sizes, commands(folder, one), warm, options.only)
        if options.only == [""] and not options.inputs:
            saving_and_loading(Path(scratch))


if __name__ == "__main__":
    main()
