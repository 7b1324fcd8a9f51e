"""A task for every kind and every head, and a config that trains them together."""

import json

from hf_unify.modeling.heads.span_table import SPAN_HEADS
from hf_unify.modeling.kinds.table import KINDS
from tests import tiny
from tests.kinds.samples import SAMPLES

# Each task's kind, and its keys beyond those of the kind's sample.
TASKS = {kind: (kind, {}) for kind in KINDS} | {head: ("span", {"span_head": head}) for head in list(SPAN_HEADS)[1:]}
TASKS["in_windows"] = "classification", {"max_seq_length": 12, "question": "{label}?"}


def rows_of(name, count=5, seed=2):
    return SAMPLES[TASKS[name][0]][0](count, seed)


def write_every_kind(folder, encoder, **settings):
    folder.mkdir(exist_ok=True)
    tasks = {}
    for name, (kind, keys) in TASKS.items():
        tasks[name] = {key: value for key, value in SAMPLES[kind][1].items() if key != "name"} | {"kind": kind} | keys
        for seed, (split, count) in enumerate({"train": 24, "validation": 12, "test": 5}.items()):
            tasks[name][f"{split}_file"] = tiny.write_jsonl(
                folder / f"{name}_{split}.jsonl", rows_of(name, count, seed)
            )
    settings |= {"model_name_or_path": encoder, "num_train_epochs": 2, "learning_rate": 3e-3, "bf16": False}
    (folder / "config.json").write_text(json.dumps(settings | {"output_dir": str(folder / "out"), "tasks": tasks}))
    return str(folder / "config.json")
