"""The recipe's savings: one pass for tasks on the same rows, and layers that freeze as a run goes on."""

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, TrainerCallback

from hf_unify import Source, Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from hf_unify.training.batching.shared_rows import row_groups
from hf_unify.training.recipe.freezing import LayerFreezing, weights_by_depth
from tests import tiny
from tests.kinds.samples import tagged_rows

ROWS = pd.DataFrame(tiny.sentence_rows(48))
TOPIC, MOOD, TAGS, MATCH = tiny.sentence_tasks()


@pytest.fixture
def make(encoder_folder, tmp_path):
    def make(tasks, rows=ROWS, encoder=None, folder="out", callbacks=None, **options):
        defaults = {"num_train_epochs": 1, "per_device_train_batch_size": 16, "bf16": False, "save_strategy": "no"}
        args = UnifyTrainingArguments(str(tmp_path / folder), head_dropout=0.0, **defaults | options)
        pairs = [(task, Source(validation_fraction=0)) for task in tasks]
        return UnifyTrainer(encoder or encoder_folder(), args, pairs, rows, callbacks=callbacks)

    return make


def test_a_shared_pass_in_bf16_leaves_autocast_off(make):
    make(tiny.sentence_tasks(), bf16=True, max_steps=1).train()
    left_on = torch.is_autocast_enabled("cpu")
    torch.set_autocast_enabled("cpu", False)
    assert not left_on


def token_counts(model):
    """Grows by one number with each pass through the encoder."""
    counts = []
    model.encoder.register_forward_pre_hook(
        lambda _, args, inputs: counts.append(inputs["packing"].token_count), with_kwargs=True
    )
    return counts


def epoch(trainer):
    """The gradient of a whole epoch, and the tokens that went through the encoder for it."""
    counts = token_counts(model := trainer.unify_model.eval())
    for batch in trainer.get_train_dataloader():
        trainer.compute_loss(model, batch).backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]), sum(counts)


def assert_same_gradient(make, tasks, rows=ROWS, **options):
    """Gives the tokens of shared batches, and of separate ones."""
    (shared, few), (apart, many) = (epoch(make(tasks, rows, one_task_per_batch=on, **options)) for on in (False, True))
    torch.testing.assert_close(shared, apart, atol=2e-5, rtol=1e-4)
    return few, many


def test_three_tasks_on_one_file_take_one_pass_for_the_same_gradient(make):
    few, many = assert_same_gradient(make, [TOPIC, MOOD, TAGS])
    assert 3 * few == many


def test_an_evaluation_reads_each_text_once_and_gives_each_tasks_own_answers(make):
    (trainer := make([TOPIC, MOOD, TAGS])).train()
    counts = token_counts(trainer.unify_model)
    together, for_all = trainer.predict(ROWS), sum(counts)
    for name, records in together.items():
        counts.clear()
        assert trainer.predict({name: ROWS})[name] == records and sum(counts) == for_all


def test_the_question_head_shares_the_texts_and_asks_each_tasks_own_questions(make):
    few, many = assert_same_gradient(make, [TOPIC, MOOD, TAGS], architecture="qa_head")
    assert few < many / 2


def test_intents_and_slots_share_a_pass(make):
    rows = pd.DataFrame(tagged_rows(32)).assign(intent=["book", "ask"] * 16)
    few, many = assert_same_gradient(
        make, [Task("intent", label_column="intent"), Task("slots", label_column="tags")], rows
    )
    assert 2 * few <= many


def test_a_task_that_labels_only_some_of_the_rows_counts_each_as_before(make):
    rows = ROWS.assign(mood=ROWS.mood.astype(str).mask(ROWS.index % 3 == 0, ""))
    few, many = assert_same_gradient(make, [MOOD, TOPIC], rows)
    assert few < many * 0.7


def test_tasks_that_read_long_texts_in_other_windows_each_get_their_own(make):
    tasks = [Task("topic", label_column="topic", text_columns=["text"], max_seq_length=10), MOOD]
    assert_same_gradient(make, tasks, recipe="plain")


@pytest.mark.parametrize(
    ("tasks", "options"),
    [
        ([TOPIC, MATCH], {}),
        ([TOPIC, MOOD], {"recipe": "plain"}),
        ([TOPIC, MOOD], {"architecture": "qa_head", "question_layout": "separate"}),
        ([TOPIC, MOOD], {"freeze_encoder": True}),
    ],
    ids=["other texts", "plain", "separate", "cached"],
)
def test_other_batches_are_of_one_task(make, tasks, options):
    batches = list(make(tasks, **options).get_train_dataloader())
    assert len(batches) == 6 and not any(batch["others"] for batch in batches)


def test_each_task_of_a_group_gets_its_share_and_its_appended_rows():
    sizes, shares = {"a": 6, "b": 4, "c": 5}, {"a": 0.25, "b": 0.25, "c": 0.5}
    groups = row_groups(sizes, shares, [{"a": np.array([0, 1, 2, 3]), "b": np.array([2, -1, 0, 1])}])
    assert {name: list(group.places) for name, group in groups.items()} == {"a": ["a", "b"], "c": ["c"]}
    for group in groups.values():
        for name, places in group.places.items():
            assert sorted(places[places >= 0]) == list(range(sizes[name]))
            assert group.draws / len(group) * sizes[name] * group.weights[name] == pytest.approx(15 * shares[name])


class Watch(TrainerCallback):
    def __init__(self):
        self.trained = []

    def on_pre_optimizer_step(self, *_, model, **__):
        parts = [model.encoder.embeddings, *model.encoder.encoder.layer]
        self.trained.append(sum(all(weight.grad is not None for weight in part.parameters()) for part in parts))


@pytest.fixture
def deep(encoder_folder):
    return encoder_folder(num_hidden_layers=4, dropout=0.1)


@pytest.mark.parametrize(
    ("options", "trained"),
    [({}, [5, 5, 3, 3, 2, 2, 1, 1]), ({"progressive_freezing": False}, [5] * 8), ({"recipe": "plain"}, [5] * 8)],
)
def test_layers_freeze_from_the_bottom_and_are_free_again_afterwards(make, deep, options, trained):
    trainer = make([TOPIC], encoder=deep, callbacks=[watch := Watch()], max_steps=8, **options)
    trainer.train()
    assert watch.trained == trained
    assert all(weight.requires_grad for weight in trainer.model.parameters())


@pytest.mark.parametrize(
    ("task", "rows", "options", "expected"),
    [
        (TOPIC, 1999, {}, (False, 3, 2e-4)),
        (TOPIC, 2000, {}, (True, 3, 3e-4)),
        (TOPIC, 6400, {}, (True, 2, 3e-4)),
        (TOPIC, 6400, {"per_device_train_batch_size": 64}, (True, 3, 3e-4)),
        (TOPIC, 6400, {"pooling": "cls"}, (True, 3, 3e-4)),
        (TOPIC, 1999, {"pooling": "cls"}, (True, 5, 1e-4)),
        (MATCH, 6400, {}, (False, 3, 1e-4)),
        (MATCH, 6400, {"progressive_freezing": True}, (True, 3, 3e-4)),
    ],
)
def test_only_many_single_texts_get_frozen_layers_and_fewer_epochs(make, deep, task, rows, options, expected):
    options = {"pooling": "mean", "per_device_train_batch_size": None, "num_train_epochs": None} | options
    trainer = make([task], pd.DataFrame(tiny.sentence_rows(rows)), deep, **options)
    freezes = bool(trainer.pop_callback(LayerFreezing))
    assert (freezes, trainer.args.num_train_epochs, trainer.args.learning_rate) == expected


def test_a_resume_among_frozen_layers_ends_with_the_same_weights(make, deep, tmp_path):
    options = {"max_steps": 8, "save_strategy": "steps", "save_steps": 1, "save_total_limit": None}
    whole = make([TOPIC, MOOD], encoder=deep, **options)
    whole.train()
    for step in (2, 5):
        resumed = make([TOPIC, MOOD], encoder=deep, folder=f"from_{step}", **options)
        resumed.train(str(tmp_path / f"out/checkpoint-{step}"))
        torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    first, last = ((tmp_path / f"out/checkpoint-{step}/optimizer.pt").stat().st_size for step in (2, 8))
    assert last < first / 3


@pytest.mark.parametrize("family", ["bert", "mpnet", "deberta-v2"])
def test_no_backward_pass_reaches_a_frozen_layer(tmp_path, family):
    encoder = AutoModel.from_pretrained(tiny.save_encoder(tmp_path, family, num_hidden_layers=4))
    for weight in weights_by_depth(encoder)[0]:
        weight.requires_grad_(False)
    states = encoder(input_ids=torch.tensor([[5, 6, 7]]), output_hidden_states=True).hidden_states
    assert [state.requires_grad for state in states] == [False, False, True, True, True]


def test_freezing_is_refused_where_it_would_do_nothing(make):
    with pytest.raises(UsageError, match="progressive_freezing has no effect"):
        make([TOPIC], progressive_freezing=True, freeze_encoder=True)


@pytest.mark.parametrize(("flags", "kept"), [([], 1), (["--save_strategy", "epoch"], 2)])
def test_a_finished_run_keeps_one_checkpoint_and_can_be_started_again(cli, write_config, tmp_path, flags, kept):
    config = write_config(tmp_path, ["topic"], num_train_epochs=3)
    assert cli("train", config, *flags).status == 0
    weights = (tmp_path / "out/model.safetensors").read_bytes()
    assert len(list(tmp_path.glob("out/checkpoint-*"))) == kept
    assert cli("train", config, *flags, "--resume_from_checkpoint", "true").status == 0
    assert (tmp_path / "out/model.safetensors").read_bytes() == weights
