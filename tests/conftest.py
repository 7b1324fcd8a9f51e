import functools
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

# Set before `datasets` and transformers are imported, so that no test reads or fills the user's caches.
_cache = tempfile.TemporaryDirectory(prefix="hf_unify_tests_")
os.environ["HF_DATASETS_CACHE"] = _cache.name
os.environ["HF_MODULES_CACHE"] = os.path.join(_cache.name, "modules")
# Tiny models gain nothing from a second thread, and lose much to it on a busy machine.
os.environ["OMP_NUM_THREADS"] = "1"

from hf_unify.cli.main import main  # noqa: E402
from tests import tiny  # noqa: E402


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    """Gives the folder of a tiny random encoder of a family, with its tokenizer."""

    @functools.cache
    def folder(family="bert", **options):
        return tiny.save_encoder(tmp_path_factory.mktemp(family), family, **options)

    return folder


@pytest.fixture(scope="session")
def sentence_encoder(tmp_path_factory):
    return tiny.state_reading(tiny.save_encoder(tmp_path_factory.mktemp("sentence_encoder")))


@pytest.fixture(scope="session")
def data_folder(tmp_path_factory):
    """{train,validation,test}.csv for the tiny sentence tasks, and the same as .jsonl for a span task."""
    folder = tmp_path_factory.mktemp("data")
    for seed, (split, count) in enumerate({"train": 96, "validation": 36, "test": 11}.items()):
        tiny.write_csv(folder / f"{split}.csv", tiny.sentence_rows(count, seed))
        tiny.write_jsonl(folder / f"{split}.jsonl", tiny.span_rows(count, seed))
    return folder


@pytest.fixture(scope="session")
def write_config(encoder_folder, data_folder):
    """Writes folder/config.json for some of the tiny tasks, with folder/out as its output, and gives its path."""
    known = {task.name: task.to_dict() for task in tiny.sentence_tasks()} | {"where": {"name": "where", "kind": "span"}}

    def write(folder, tasks=tuple(known), **settings):
        config = {
            "model_name_or_path": encoder_folder(),
            "data_dir": str(data_folder),
            "output_dir": str(folder / "out"),
            "num_train_epochs": 1,
            "per_device_train_batch_size": 16,
            "learning_rate": 3e-3,
            "bf16": False,
            "disable_tqdm": True,
            "tasks": {
                name: {key: value for key, value in known[name].items() if key != "name"}
                | {
                    f"{split}_file": f"{split}.{'jsonl' if name == 'where' else 'csv'}"
                    for split in ("train", "validation", "test")
                }
                for name in tasks
            },
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(config | settings))
        return str(folder / "config.json")

    return write


@pytest.fixture(scope="session")
def trained(write_config, tmp_path_factory):
    """Gives the output folder of a finished run, which tests must not change: multi_head, shared, separate or span."""
    settings = {
        "multi_head": {},
        "shared": {"architecture": "qa_head", "question_layout": "shared"},
        "separate": {"architecture": "qa_head", "question_layout": "separate"},
        "span": {"tasks": ["where"]},
    }

    @functools.cache
    def run(variant):
        folder = tmp_path_factory.mktemp(variant)
        assert main(["train", write_config(folder, num_train_epochs=10, **settings[variant])]) == 0
        return folder / "out"

    return run


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs `hf-unify` in this process, which spares seconds of imports."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return run
