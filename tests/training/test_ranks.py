import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file

from hf_unify import Predictor
from tests import tiny
from tests.hub.answers import close_to
from tests.kinds.all_tasks import TASKS, rows_of, write_every_kind
from tests.training.processes import (
    LOOPBACK,
    PATIENCE_SECONDS,
    _free_port,
    assert_same_weights,
    checkpoint_steps,
    read_json,
    train_apart,
    weights,
)

CONFIGS = Path(__file__).parents[2] / "configs" / "accelerate"
MODELS = {
    "multi_head": {},
    "shared": {"architecture": "qa_head", "question_layout": "shared"},
    "separate": {"architecture": "qa_head", "question_layout": "separate"},
    "span": {"tasks": ["where"]},
}
SCENARIOS = {
    **MODELS,
    **{f"{name}_recomputed": settings | {"activation_checkpointing": True} for name, settings in MODELS.items()},
    "frozen": {"freeze_encoder": True},
    "frozen_shared": MODELS["shared"] | {"freeze_encoder": True},
    "lora_recomputed": {"lora_rank": 2, "activation_checkpointing": True},
    "accumulated": {"gradient_accumulation_steps": 2},
    "one_row_to_score": {"tasks": ["mood", "where"], "max_eval_samples": 1, "max_predict_samples": 1},
}
# Plain SGD, since Adam would hide a gradient's scale. Decay would show a step on a head that the update did not reach.
UNEVEN = {"num_train_epochs": 4, "head_dropout": 0.0, "optim": "sgd", "learning_rate": 0.1, "eval_strategy": "no"}
SIZES = {"uneven": {"topic": 13, "match": 5}, "odd": {"topic": 13, "match": 5, "mood": 3}}


@pytest.fixture(scope="module")
def launch(tmp_path_factory, write_config, encoder_folder):
    """One real launch runs every scenario, each in the folder of its name. Gives their parent, and the result."""
    folder, configs = tmp_path_factory.mktemp("ranks"), []
    small = {
        "model_name_or_path": encoder_folder(dropout=0.1),
        "per_device_train_batch_size": 4,
        "max_train_samples": 10,
    }
    for name, settings in SCENARIOS.items():
        configs.append(write_config(folder / name, **small | {"max_eval_samples": 11} | settings))
    for name, sizes in SIZES.items():
        path = Path(write_config(folder / name, tasks=sizes, per_device_train_batch_size=4, **UNEVEN))
        config = read_json(path)
        for task, size in sizes.items():
            config["tasks"][task]["max_train_samples"] = size
        path.write_text(json.dumps(config | {"lr_scheduler_type": "constant", "weight_decay": 0.1}))
        configs.append(str(path))
    configs.append(write_every_kind(folder / "every_kind", encoder_folder(), per_device_train_batch_size=5))
    configs.append(write_config(folder / "terminated", **small))
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", CONFIGS / "cpu_ranks.yaml"]
    result = subprocess.run(
        [*command, Path(__file__).with_name("launched.py"), *configs],
        env=os.environ | LOOPBACK | {"ACCELERATE_USE_CPU": "true"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (folder / "terminated" / "out").exists(), result.stderr[-6000:]
    return folder, result


def ranks(launch, name):
    return [torch.load(launch[0] / name / f"rank{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("name", SCENARIOS)
def test_ranks_end_with_equal_weights(launch, encoder_folder, name):
    first, second = ranks(launch, name)
    assert first["batches"] != second["batches"]
    assert_same_weights(first["weights"], second["weights"])
    assert_same_weights(first["weights"], weights(launch[0] / name / "out"))
    assert read_json(launch[0] / name / "out" / "config.json")["untrained_heads"] == []
    assert first["recomputes"] == name.endswith("recomputed")
    is_frozen, key = name.startswith("frozen"), "encoder.layer.0.output.dense.weight"
    assert torch.equal(first["weights"][f"encoder.{key}"], weights(encoder_folder(dropout=0.1))[key]) == is_frozen
    assert {batch["cached"] for batch in first["batches"] + second["batches"]} == {is_frozen}


@pytest.mark.parametrize("name", [*MODELS, "frozen", "frozen_shared"])
def test_each_row_is_scored_and_predicted_once_and_in_order(launch, cli, tmp_path, name):
    out = launch[0] / name / "out"
    flags = ("--model_name_or_path", out, "--output_dir", tmp_path, "--do_train", "false")
    assert cli("train", out.with_name("config.json"), *flags).status == 0
    together, alone = (read_json(folder / "eval_results.json") for folder in (out, tmp_path))
    tasks = list(read_json(out / "data_report.json"))
    assert together["eval_samples"] == 11 * len(tasks)
    for task in tasks:
        assert together[f"eval_{task}_loss"] == pytest.approx(alone[f"eval_{task}_loss"], rel=1e-3)
        records, expected = (tiny.read_jsonl(folder / f"predict_{task}.jsonl") for folder in (out, tmp_path))
        assert [record["id"][1:] for record in records] == [f"2-{number}" for number in range(11)]
        for record, same in zip(records, expected, strict=True):
            key = "scores" if "scores" in same else "score" if "score" in same else "prediction"
            assert record[key] == pytest.approx(same[key], abs=1e-3)


def test_tasks_of_13_and_5_rows_give_equal_step_counts_and_a_new_order_each_epoch(launch):
    first, second = (rank["batches"] for rank in ranks(launch, "uneven"))
    assert len(first) == len(second) == 4 * 3
    epochs = [[batch for batch in first + second if batch["epoch"] == epoch] for epoch in range(4)]
    for batches in epochs:
        sizes = Counter((batch["task"], batch["rows"]) for batch in batches)
        assert sizes == {("topic", 4): 3, ("topic", 1): 1, ("match", 4): 1, ("match", 1): 1}
    assert len({str([batch["labels"] for batch in batches]) for batches in epochs}) == 4


def test_a_batch_that_evens_out_the_ranks_carries_no_weight(launch, cli, tmp_path):
    assert [batch["weight"] for batch in ranks(launch, "odd")[1]["batches"]].count(0) == 4
    folder = launch[0] / "odd"
    assert (
        cli("train", folder / "config.json", "--output_dir", tmp_path, "--gradient_accumulation_steps", 2).status == 0
    )
    torch.testing.assert_close(weights(folder / "out"), weights(tmp_path), rtol=0, atol=1e-5)


def test_only_the_first_rank_prints_results(launch):
    assert launch[1].stdout.count("Metric") == len([*SCENARIOS, *SIZES, "every_kind"])


def test_sigterm_to_the_launcher_saves_first(launch):
    folder, result = launch[0] / "terminated", launch[1]
    assert result.returncode == 143
    assert checkpoint_steps(folder / "out") == [2] and not (folder / "out" / "config.json").exists()
    resumed = train_apart(folder / "config.json", "--resume_from_checkpoint", "true", faults=(None, None))
    assert [rank.status for rank in resumed] == [0, 0]
    assert_same_weights(weights(folder / "out"), weights(launch[0] / "multi_head" / "out"))


def test_ranks_that_each_believe_they_are_alone_are_refused(cli, write_config, tmp_path, monkeypatch):
    # As on a machine whose accelerator cannot join processes: started as one of two, with no process group.
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr("accelerate.PartialState._prepare_backend", lambda *_: (None, "NO"))
    refused = cli("train", write_config(tmp_path))
    assert refused.status == 2 and "each believes that it is alone" in refused.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("name", "machines", "processes"), [("multi_gpu", 1, 2), ("multi_machine", 2, 8)])
def test_accelerate_reads_the_configs_that_need_gpus(name, machines, processes):
    config = load_config_from_file(str(CONFIGS / f"{name}.yaml"))
    assert (config.distributed_type, config.num_machines, config.num_processes) == ("MULTI_GPU", machines, processes)


def test_two_launchers_on_loopback_end_with_the_weights_of_two_ranks(write_config, tmp_path):
    config = write_config(tmp_path, ["topic", "match"], max_steps=4, use_cpu=True)
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", CONFIGS / "multi_machine.yaml"]
    launch += ["--num_processes", "2", "--main_process_ip", "127.0.0.1", "--main_process_port", str(_free_port())]
    script = [CONFIGS.parents[1] / "run_scripts/run_glue_like.py", config, "--output_dir", tmp_path / "machines"]
    machines = [
        subprocess.Popen(
            [*launch, "--machine_rank", rank, *script], env=os.environ | LOOPBACK, stderr=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    logs = [machine.communicate(timeout=PATIENCE_SECONDS)[1] for machine in machines]
    assert [machine.returncode for machine in machines] == [0, 0], logs
    assert [rank.status for rank in train_apart(config, faults=[None, None])] == [0, 0]
    torch.testing.assert_close(weights(tmp_path / "machines"), weights(tmp_path / "out"), rtol=0, atol=0)


def test_two_ranks_train_every_kind_and_gather_its_answers(launch):
    folder = launch[0] / "every_kind" / "out"
    predictor = Predictor.from_pretrained(folder, "cpu")
    for name in TASKS:
        written = [row["prediction"] for row in tiny.read_jsonl(folder / f"predict_{name}.jsonl")]
        assert [record["prediction"] for record in predictor.predict(name, rows_of(name))] == close_to(written, 1e-4)
