"""Runs `hf-unify train` in processes of its own, and breaks them at a chosen moment."""

import json
import multiprocessing
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import torch
from safetensors.torch import load_file

from hf_unify import UnifyTrainer
from hf_unify.cli.main import main
from hf_unify.modeling.base_model import UnifyModel
from tests import tiny

# Only so that a deadlock fails a test, and does not hang the suite.
PATIENCE_SECONDS = 900
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}

# Each process is a fork of one that has made the slow imports.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        *(__name__, "hf_unify.cli.config", "rich.console", "torch._dynamo"),
        *("hf_unify.metrics.sentence", "hf_unify.metrics.squad_v2", "transformers.models.bert.modeling_bert"),
    ]
)


def _at_step(step, act):
    """Acts before the forward pass of that step."""
    original = UnifyTrainer.training_step

    def training_step(self, *args, **kwargs):
        if self.state.global_step + 1 == step:
            act()
        return original(self, *args, **kwargs)

    return patch.object(UnifyTrainer, "training_step", training_step)


class Signal(NamedTuple):
    """The process sends itself a signal during a step."""

    number: int
    step: int

    def arm(self):
        return _at_step(self.step, lambda: signal.raise_signal(self.number))


class SignalAtFile(NamedTuple):
    """The process sends itself a signal just before its `nth` audit `event` on a path that ends so."""

    number: int
    event: str
    ending: str
    nth: int = 1

    def arm(self):
        seen = []

        def hook(event, details):
            if event == self.event and any(str(path).endswith(self.ending) for path in details[:2]):
                seen.append(details)
                if len(seen) == self.nth:
                    signal.raise_signal(self.number)

        # An audit hook cannot be removed, so this is only for a process of its own.
        sys.addaudithook(hook)
        return ExitStack()


class FullDisk(NamedTuple):
    """From a step on, the system refuses this process any file over a size. Python ignores the signal for that."""

    step: int
    size: int

    def arm(self):
        return _at_step(self.step, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, self.size)))


class NotANumber(NamedTuple):
    """The loss of a step is NaN."""

    step: int

    def arm(self):
        stack, loss = ExitStack(), UnifyModel.loss
        spoilt = patch.object(UnifyModel, "loss", lambda *args: loss(*args) * float("nan"))
        stack.enter_context(_at_step(self.step, lambda: stack.enter_context(spoilt)))
        return stack


class Ended(NamedTuple):
    status: int
    err: str


def _work(arguments, environment, log, fault):
    os.environ.update(environment)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    with fault.arm() if fault else ExitStack():
        sys.exit(main(arguments))


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def train_apart(*arguments, faults=(None,)):
    """One rank for each of `faults`, with the environment that the launcher gives its ranks."""
    count, arguments = len(faults), ["train", *map(str, arguments)]
    shared = LOOPBACK | {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": _free_port()}
    with TemporaryDirectory() as logs:
        ranks = []
        for rank, fault in enumerate(faults):
            own = shared | {"RANK": rank, "LOCAL_RANK": rank} if count > 1 else {}
            environment = {key: str(value) for key, value in own.items()}
            ranks.append(_context.Process(target=_work, args=(arguments, environment, f"{logs}/{rank}", fault)))
            ranks[-1].start()
        try:
            for process in ranks:
                process.join(PATIENCE_SECONDS)
            return [Ended(process.exitcode, Path(logs, str(rank)).read_text()) for rank, process in enumerate(ranks)]
        finally:
            for process in ranks:
                process.kill()


def weights(folder):
    return load_file(Path(folder) / "model.safetensors")


def checkpoint_steps(folder):
    return sorted(int(path.name.removeprefix("checkpoint-")) for path in folder.glob("checkpoint-*"))


def read_json(path):
    return json.loads(path.read_text())


def assert_same_weights(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_same_run(folder, unbroken):
    """To the bit: the kept model with its thresholds, the last step's weights, and what was predicted."""
    assert checkpoint_steps(folder)[-1] == checkpoint_steps(unbroken)[-1]
    for name in (".", f"checkpoint-{checkpoint_steps(unbroken)[-1]}"):
        assert_same_weights(weights(folder / name), weights(unbroken / name))
        assert read_json(folder / name / "config.json") == read_json(unbroken / name / "config.json")
    for path in unbroken.glob("predict_*.jsonl"):
        assert (folder / path.name).read_text() == path.read_text()
    assert sorted(path.name for path in folder.iterdir() if not path.name.startswith("checkpoint-")) == sorted(
        path.name for path in unbroken.iterdir() if not path.name.startswith("checkpoint-")
    )


def fragile_config(folder, write_config, encoder_folder, **settings):
    """A run that draws on every random choice: dropout, phrasings, and sampled negatives.

    On one process it has two epochs of 8 steps, and a checkpoint every 3.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rows = [{"text": f"{word} {mood}", "word": word} for word in tiny.FILLER for mood in tiny.MOODS]
    files = dict.fromkeys(("train_file", "validation_file", "test_file"), tiny.write_csv(folder / "words.csv", rows))
    defaults = {
        "model_name_or_path": encoder_folder(dropout=0.1),
        "architecture": "qa_head",
        "max_questions": 8,
        "num_train_epochs": 2,
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 32,
        "save_steps": 3,
    }
    path = Path(write_config(folder, tasks=["where"], **defaults | settings))
    config = read_json(path)
    config["tasks"]["where"] |= {"max_train_samples": 12, "max_eval_samples": 6}
    config["tasks"]["word"] = files | {
        "kind": "classification",
        "text_columns": ["text"],
        "label_column": "word",
        "question": ["Is it {label}?", "About {label}?", "What {label}?"],
    }
    path.write_text(json.dumps(config))
    return str(path)


def script_scores(monkeypatch, by_step):
    evaluate = UnifyTrainer.evaluate

    def scripted(self, *args, **options):
        score = self.evaluator.score
        with patch.object(
            self.evaluator, "score", lambda *args: score(*args) | {"eval_overall": by_step[self.state.global_step]}
        ):
            return evaluate(self, *args, **options)

    monkeypatch.setattr(UnifyTrainer, "evaluate", scripted)
