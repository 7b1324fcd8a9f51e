"""What holds for every kind and every head, in each architecture. A new one gets these tests unasked."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoTokenizer

from hf_unify import Predictor, UnifyTrainer
from hf_unify.cli.config import read_run
from hf_unify.cli.main import main
from hf_unify.inference.runtime import onnxruntime
from hf_unify.modeling.inputs import split_inputs
from hf_unify.modeling.kinds.table import kind_of
from tests import tiny
from tests.hub.answers import close_to
from tests.kinds.all_tasks import TASKS, rows_of, write_every_kind

ARCHITECTURES = {
    "multi_head": {},
    "shared": {"architecture": "qa_head", "question_layout": "shared"},
    "separate": {"architecture": "qa_head", "question_layout": "separate"},
}
WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["hf_unify"] = None
from transformers import pipeline

folder, calls = json.load(sys.stdin)
pipelines = {name: pipeline(name, model=folder, trust_remote_code=True) for name, _ in calls.values()}
print(json.dumps({task: pipelines[name](rows, task_name=task) for task, (name, rows) in calls.items()}))
"""

every_task = pytest.mark.parametrize("name", TASKS)


@pytest.fixture(scope="module")
def config(tmp_path_factory, sentence_encoder):
    return Path(write_every_kind(tmp_path_factory.mktemp("kinds"), sentence_encoder))


@pytest.fixture(scope="module", params=ARCHITECTURES)
def flags(request):
    return [part for key, value in ARCHITECTURES[request.param].items() for part in (f"--{key}", value)]


@pytest.fixture(scope="module")
def run(config, flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["train", str(config), *flags, "--output_dir", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def predictor(run):
    return Predictor.from_pretrained(run, "cpu")


@pytest.fixture(scope="module")
def export_folder(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", str(run), str(folder), "--onnx"]) == 0
    return folder


@pytest.fixture(scope="module")
def exported(export_folder):
    return Predictor.from_pretrained(export_folder)


@pytest.fixture(scope="module")
def remote_answers(run, predictor):
    calls = {name: (kind_of(task).pipeline, rows_of(name)) for name, task in predictor.tasks.items()}
    job, command = json.dumps([str(run), calls]), [sys.executable, "-c", WITHOUT_THE_PACKAGE]
    result = subprocess.run(command, input=job, capture_output=True, text=True, cwd=run.parent, timeout=600)
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout)


@every_task
def test_the_saved_model_gives_the_runs_answers_and_scores(run, predictor, config, name):
    written = [
        {key: value for key, value in row.items() if key != "id"}
        for row in tiny.read_jsonl(run / f"predict_{name}.jsonl")
    ]
    assert predictor.predict(name, rows_of(name)) == close_to(written, 1e-4)
    metric, scores = kind_of(predictor.tasks[name]).main_metric, json.loads((run / "predict_results.json").read_text())
    found = predictor.evaluate(name, config.with_name(f"{name}_test.jsonl"))
    assert found[metric] == pytest.approx(scores[f"predict_{name}_{metric}"], abs=1e-4)
    assert found[f"{metric}_low"] <= found[metric] <= found[f"{metric}_high"]


@every_task
def test_the_command_gives_the_same_records(cli, run, predictor, config, name):
    result = cli("predict", run, config.with_name(f"{name}_test.jsonl"), "--task", name)
    records = [
        {key: value for key, value in json.loads(line).items() if key != "id"} for line in result.out.splitlines()
    ]
    assert records == close_to(predictor.predict(name, rows_of(name)))


@every_task
def test_padding_and_batch_mates_change_nothing(predictor, name):
    alone = [predictor.predict(name, [row])[0] for row in rows_of(name, 8)]
    assert predictor.predict(name, rows_of(name, 8)) == close_to(alone, 1e-4)
    assert predictor.predict(name, []) == []


@every_task
def test_the_checkpoints_own_pipeline_answers_as_the_package_does(predictor, remote_answers, name):
    pipeline = predictor.model.as_pipeline(kind_of(predictor.tasks[name]).pipeline)
    assert len(remote_answers[name]) == len(rows_of(name))
    assert remote_answers[name] == close_to(pipeline(rows_of(name), task_name=name))


@every_task
def test_an_export_gives_the_same_records(predictor, exported, name):
    assert exported.predict(name, rows_of(name)) == close_to(predictor.predict(name, rows_of(name)), 2e-3)


@every_task
def test_the_onnx_file_gives_the_models_logits_for_a_tokenizers_output(predictor, export_folder, name):
    entry, task = json.loads((export_folder / "tasks.json").read_text())[name], predictor.tasks[name]
    texts, pairs = split_inputs(task, rows_of(name))
    inputs = AutoTokenizer.from_pretrained(export_folder)(texts, pairs, padding=True, truncation=True, max_length=64)
    inputs = {key: np.array(value * len(entry.get("questions", [""]))) for key, value in inputs.items()}
    [found] = onnxruntime.InferenceSession(export_folder / "model.onnx").run([entry["output"]], inputs)
    with torch.no_grad():
        expected = predictor.model(**{key: torch.tensor(value) for key, value in inputs.items()}, task=name).logits
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-4)


@every_task
def test_a_stock_export_is_of_the_kinds_class_or_is_refused(cli, run, predictor, flags, tmp_path, name):
    kind, result = kind_of(predictor.tasks[name]), cli("export", run, tmp_path / "out", "--stock", "--task", name)
    if kind.stock_class and kind.task.span_head in (None, "linear") and (kind.reads_tokens or not flags):
        assert AutoConfig.from_pretrained(tmp_path / "out").architectures == [f"BertFor{kind.stock_class}"]
    else:
        assert result.status == 2 and "No stock class computes" in result.err


@every_task
def test_the_report_and_the_card_show_it(run, predictor, name):
    section = (run / "report.html").read_text().partition(f"<h2>{name}</h2>")[2].partition("<h2>")[0]
    metric = kind_of(predictor.tasks[name]).main_metric
    is_faultless = json.loads((run / "eval_results.json").read_text())[f"eval_{name}_{metric}"] == 1
    # Beside the two curves, there is the kind's own diagnosis, which may be no more than its mistakes.
    assert section.count("<svg") + section.count("<table>") >= 3 - is_faultless
    assert f"| `{name}` | `{metric}` |" in (run / "README.md").read_text()


@pytest.fixture(scope="module")
def trainer(config, flags, tmp_path_factory):
    run = read_run([str(config), *flags, "--output_dir", str(tmp_path_factory.mktemp("trainer"))])
    return UnifyTrainer(args=run.args, tasks=run.prepare())


@every_task
def test_every_weight_that_a_task_reads_gets_a_gradient(trainer, name):
    model = trainer.unify_model.train()
    model.zero_grad()
    batches = trainer.get_train_dataloader()
    batch = next(batch for batch in batches if any(one["task"] == name for one in (batch, *batch["others"])))
    trainer.compute_loss(model, batch).backward()
    # A softmax ignores what is added to all of its logits, so biases at its input get no gradient.
    weights = [weight for part in (model.encoder, model.head_of(model.tasks[name])) for weight in part.parameters()]
    assert all(weight.grad.abs().sum() > 0 for weight in weights if weight.ndim > 1)


@pytest.mark.parametrize("way", [["--freeze_encoder"], ["--lora_rank", "2"]], ids=["frozen", "lora"])
def test_all_train_on_a_frozen_encoder_and_with_lora(cli, config, flags, tmp_path, way):
    result = cli("train", config, *flags, *way, "--output_dir", tmp_path, "--num_train_epochs", 1)
    assert result.status == 0, result.err
    predictor = Predictor.from_pretrained(tmp_path, "cpu")
    for name in TASKS:
        written = [row["prediction"] for row in tiny.read_jsonl(tmp_path / f"predict_{name}.jsonl")]
        assert [record["prediction"] for record in predictor.predict(name, rows_of(name))] == close_to(written, 1e-3)


@every_task
def test_it_is_trained_on_while_the_others_are_held(cli, run, predictor, config, tmp_path, name):
    file = config.with_name(f"{name}_validation.jsonl")
    result = cli(
        "train",
        "--model_name_or_path",
        run,
        f"--tasks.{name}.train_file",
        file,
        "--output_dir",
        tmp_path,
        "--max_steps",
        3,
    )
    assert result.status == 0, result.err
    assert f"{name}: starts from the checkpoint's trained head" in result.err and "Holding" in result.err
    assert Predictor.from_pretrained(tmp_path).tasks[name].labels == predictor.tasks[name].labels


def test_check_reports_on_each(cli, config):
    report = json.loads(cli("check", config, "--json").out)
    assert {name: (entry["kind"], entry["train"]["used"]) for name, entry in report.items()} == {
        name: (kind, 24) for name, (kind, _) in TASKS.items()
    }
    assert "read in windows" in cli("check", config).out
