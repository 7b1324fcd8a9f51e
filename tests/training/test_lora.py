import sys
from signal import SIGINT

import pytest
import torch
from transformers import AutoModel, TrainerCallback

from hf_unify import UnifyTrainer
from hf_unify.cli.config import read_run
from hf_unify.cli.main import main
from hf_unify.modeling.errors import UsageError
from tests import tiny
from tests.training.processes import (
    Signal,
    assert_same_run,
    assert_same_weights,
    checkpoint_steps,
    fragile_config,
    script_scores,
    weights,
)

RESUME = ("--resume_from_checkpoint", "true")


@pytest.fixture(scope="module")
def config(tmp_path_factory, write_config, encoder_folder):
    return fragile_config(tmp_path_factory.mktemp("lora"), write_config, encoder_folder, lora_rank=2)


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert main(["train", config, "--output_dir", str(folder)]) == 0
    return folder


def trainer_for(config, *flags, **options):
    run = read_run([config, *map(str, flags)])
    return UnifyTrainer(args=run.args, tasks=run.prepare(), **options)


def logits(model):
    inputs = model.tokenizer(["the soup was good", "we saw a very bad goal today"], padding=True, return_tensors="pt")
    with torch.no_grad():
        return model.eval()(**inputs).logits


class BeforeTheMerge(TrainerCallback):
    def on_train_end(self, args, state, control, model, **_):
        self.logits = logits(model)
        self.trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]


@pytest.mark.parametrize("family", tiny.PACKED_FAMILIES + tiny.PADDED_FAMILIES)
def test_the_merged_model_answers_as_the_unmerged_one(write_config, encoder_folder, tmp_path, family):
    settings = {"model_name_or_path": encoder_folder(family), "lora_rank": 2, "max_steps": 4, "eval_strategy": "no"}
    unmerged = BeforeTheMerge()
    trainer = trainer_for(
        write_config(tmp_path, ["topic", "where"], max_eval_samples=4, **settings), callbacks=[unmerged]
    )
    before = {name: tensor.clone() for name, tensor in trainer.model.state_dict().items()}
    trainer.train()
    trainer.save_model()

    assert {name for name in unmerged.trained if "lora_" not in name} == {name for name in before if "heads." in name}
    assert not [name for name in unmerged.trained if "lora_" in name and not name.startswith("encoder.")]
    for folder in (tmp_path / "out", tmp_path / "out" / "checkpoint-4"):
        assert weights(folder).keys() == before.keys()
        torch.testing.assert_close(logits(AutoModel.from_pretrained(folder)), unmerged.logits, atol=1e-5, rtol=1e-4)

    modules, after = trainer.model.encoder.named_modules(prefix="encoder"), weights(tmp_path / "out")
    linear = {f"{name}.weight" for name, module in modules if type(module) is torch.nn.Linear}
    assert {name for name in before if "heads." not in name and not torch.equal(before[name], after[name])} == linear
    assert all(torch.linalg.matrix_rank(after[name] - before[name], atol=1e-6) <= 2 for name in linear)
    assert all(not torch.equal(before[name], after[name]) for name in before if "heads." in name and "weight" in name)


def test_lora_alpha_scales_the_update(config, tmp_path):
    moved, key = {}, "encoder.encoder.layer.0.output.dense.weight"
    for alpha in (4, 12):
        flags = ("--max_steps", 1, "--warmup_steps", 0, "--lora_alpha", alpha, "--output_dir", tmp_path / str(alpha))
        trainer = trainer_for(config, *flags)
        before = trainer.model.state_dict()[key].clone()
        trainer.train()
        moved[alpha] = float((trainer.model.state_dict()[key] - before).norm())
    assert moved[12] == pytest.approx(3 * moved[4], rel=0.02)


def test_a_lora_run_resumes_exactly(cli, config, unbroken, tmp_path):
    with Signal(SIGINT, 10).arm():
        assert cli("train", config, "--output_dir", tmp_path).status == 130
    assert checkpoint_steps(tmp_path)[-1] == 10
    assert cli("train", config, "--output_dir", tmp_path, *RESUME).status == 0
    assert_same_run(tmp_path, unbroken)


def test_one_trainer_resumes_after_ctrl_c_and_can_train_again(config, unbroken, tmp_path):
    trainer = trainer_for(config, "--output_dir", tmp_path)
    with Signal(SIGINT, 4).arm(), pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.train(resume_from_checkpoint=True)
    assert_same_weights(trainer.model.state_dict(), weights(unbroken))
    assert all(parameter.requires_grad for parameter in trainer.model.parameters())
    trainer.train()
    key = "encoder.encoder.layer.0.output.dense.weight"
    assert not torch.equal(trainer.model.state_dict()[key], weights(unbroken)[key])


def test_the_best_checkpoints_adapters_are_the_ones_merged(cli, config, tmp_path, monkeypatch):
    script_scores(monkeypatch, {3: 0.6, 6: 0.8, 9: 0.7})
    assert cli("train", config, "--output_dir", tmp_path, "--max_steps", 9, "--load_best_model_at_end").status == 0
    assert_same_weights(weights(tmp_path), weights(tmp_path / "checkpoint-6"))


def test_adapters_are_not_resumed_onto_other_weights(cli, config, unbroken, encoder_folder, tmp_path):
    flags = ("--model_name_or_path", encoder_folder(dropout=0.1, initializer_range=0.05), "--output_dir", tmp_path)
    refused = cli("train", config, *flags, "--resume_from_checkpoint", unbroken / "checkpoint-16")
    assert refused.status == 2 and "the encoder's weights" in refused.err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lora_rank": 2, "freeze_encoder": True}, "freeze_encoder forbids"),
        ({"lora_alpha": 4}, "needs a lora_rank"),
        ({"lora_rank": 2}, "needs peft"),
    ],
)
def test_mistakes_are_found_before_the_encoder_loads(cli, write_config, tmp_path, monkeypatch, settings, message):
    monkeypatch.setitem(sys.modules, "peft", None)
    refused = cli("train", write_config(tmp_path, model_name_or_path=str(tmp_path / "no encoder"), **settings))
    assert refused.status == 2 and message in refused.err


def test_an_optimizer_that_would_miss_the_adapters_is_refused(config):
    with pytest.raises(UsageError, match="would miss the adapters"):
        trainer_for(config, optimizers=(torch.optim.SGD(torch.nn.Linear(1, 1).parameters()), None))
