"""Every shipped config runs for a few steps, on a tiny encoder and made-up files of the layout that it reads."""

import json
from pathlib import Path

import pytest
from datasets import Dataset

from hf_unify.cli.config import build_run
from hf_unify.cli.settings import merged, read_settings
from hf_unify.cli.sweep_plan import Sweep
from hf_unify.data.source import SPLITS
from hf_unify.training.run import execute
from tests import tiny

ROOT = Path(__file__).parents[1]
CONFIGS = [
    path
    for folder in ("configs", "benchmarks")
    for path in sorted((ROOT / folder).rglob("*.yaml"))
    if path.parent.name != "accelerate"
]


def runs_of(path):
    saved = read_settings(path)
    variants = Sweep.read(saved.pop("sweep")).variants() if "sweep" in saved else {"run": {}}
    return [pytest.param(path, saved, overrides, id=f"{path.stem}: {name}") for name, overrides in variants.items()]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("layouts"), tiny.sentence_rows(30)
    pairs = [{"sentence1": row["text"], "sentence2": row["other"]} for row in rows]
    tables = {
        "ids-sst-{}.csv": [{"sentence": row["text"], "sentiment": at % 5} for at, row in enumerate(rows)],
        "quora-{}.csv": [pair | {"is_duplicate": at % 2} for at, pair in enumerate(pairs)],
        "sts-{}.csv": [pair | {"similarity": at / 6} for at, pair in enumerate(pairs)],
        "banking77/{}.csv": [{"text": row["text"], "category": row["topic"]} for row in rows],
        "huffpost/{}.csv": [{"text": row["text"], "label": row["topic"]} for row in rows],
    }
    emotions = "".join(f"{row['text']}\t{at % 28},27\t{row['id']}\n" for at, row in enumerate(rows))
    questions = [row | {"question": rows[at]["text"]} for at, row in enumerate(tiny.span_rows(30))]
    for place in (folder, *(folder / name for name in ("cs224n", "goemotions", "squad2/by_article"))):
        for name, table in tables.items():
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            for split in ("train", "dev"):
                tiny.write_csv(place / name.format(split), table)
                (place / f"{split}.tsv").write_text(emotions)
        for name in ("train", "validation", "train-v2.0", "train-roundtrip", "dev-v2.0"):
            (place / f"{name}.json").write_text(json.dumps(questions))
    lines = {
        "trivia/all": [
            {"question": row["text"], "choices": [row["other"], row["topic"]], "label": "B"} for row in rows
        ],
        "nlupp/banking": [{"text": row["text"], "intents": [row["topic"], row["mood"]]} for row in rows],
    }
    for name, table in lines.items():
        (folder / name).parent.mkdir()
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, table)))
    return folder


@pytest.mark.parametrize(("path", "saved", "overrides"), [run for path in CONFIGS for run in runs_of(path)])
def test_it_trains_and_scores_every_task(path, saved, overrides, encoder_folder, data_dir, tmp_path):
    flags = {"model_name_or_path": encoder_folder(), "output_dir": str(tmp_path), "max_steps": 8, "disable_tqdm": True}
    flags |= {"max_train_samples": 8, "max_eval_samples": 8, "save_only_model": True}
    flags |= {} if path.parent.name == "demo" else {"data_dir": str(data_dir)}
    summary = execute(build_run(saved, merged(overrides, flags), path))
    assert summary.outcomes["eval"]
    assert all(summary.metrics[f"eval_{name}_loss"] > 0 for name in summary.outcomes["eval"])


def test_the_first_papers_settings_keep_our_defaults_out(tmp_path):
    path = ROOT / "configs/papers/unified_qa_head.yaml"
    run = build_run(read_settings(path), {"output_dir": str(tmp_path)}, path)
    args = run.args
    assert (args.learning_rate, args.head_learning_rate, args.adam_epsilon) == (1e-5, 1e-5, 1e-6)
    assert (args.warmup_steps, args.weight_decay, args.head_dropout, args.calibrate) == (0, 0, 0.3, False)
    assert (args.question_layout, args.lr_scheduler_type, args.per_device_train_batch_size) == (
        "separate",
        "constant",
        16,
    )
    assert [source.dataset_name for _, source in run.tasks] == ["SetFit/sst5", "nyu-mll/glue", "nyu-mll/glue"]


@pytest.mark.parametrize("name", ["unified_qa_head", "spans"])
def test_the_papers_configs_read_the_hubs_layouts(name, encoder_folder, monkeypatch):
    """The Hub's data sets are stood in for by their columns and splits. GLUE keeps its test labels secret."""
    rows = tiny.sentence_rows(20)

    def splits(columns, labels, secret=False):
        table = {column: [row[key] for row in rows] for column, key in zip(columns, ("text", "other"), strict=False)}
        by_split = {"train": labels, "validation": labels, "test": [-1] * len(rows) if secret else labels}
        return {split: Dataset.from_dict(table | {"label": values}) for split, values in by_split.items()}

    hub = {
        ("SetFit/sst5", None): splits(["text"], [0, 1, 2, 3, 4] * 4),
        ("nyu-mll/glue", "qqp"): splits(["question1", "question2"], [0, 1] * 10, secret=True),
        ("nyu-mll/glue", "stsb"): splits(["sentence1", "sentence2"], [0.5, 4.25] * 10, secret=True),
        ("rajpurkar/squad_v2", None): {
            split: Dataset.from_list(tiny.span_rows(count)) for split, count in (("train", 40), ("validation", 7))
        },
    }
    monkeypatch.setattr("datasets.load_dataset", lambda name, config, **_: hub[name, config])
    path = ROOT / f"configs/papers/{name}.yaml"
    report = build_run(read_settings(path), {"model_name_or_path": encoder_folder()}, path).prepare().report
    labelled = {task: [entry[split]["labelled"] for split in SPLITS] for task, entry in report.items()}
    if name == "spans":
        # The official dev file is the test, and tunes nothing.
        training, held_out, test = labelled["squad"]
        assert (training + held_out, test) == (40, 7)
    else:
        assert labelled == {"sentiment": [20, 20, 20], "paraphrase": [20, 20, 0], "similarity": [20, 20, 0]}
