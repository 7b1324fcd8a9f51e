import json
import random

import pytest
import torch
from datasets import Dataset

from hf_unify import MultiHeadModel, Predictor, QAHeadModel, Task
from hf_unify.cli.main import main
from hf_unify.modeling.encoder import encoding
from hf_unify.modeling.kinds.sentence.long_texts import text_windows
from hf_unify.training.recipe.passages import key_passages
from tests import tiny
from tests.checkpoints.test_formats import FORMAT_1


def long_rows(count, seed, words=90):
    """One word decides, anywhere in the text."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        text, label = draw.choices(tiny.FILLER, k=words), list(tiny.TOPICS)[number % 3]
        text[draw.randrange(words)] = tiny.TOPICS[label][0]
        rows.append({"text": " ".join(text), "label": label})
    return rows


@pytest.fixture(scope="module")
def run(tmp_path_factory, encoder_folder):
    folder = tmp_path_factory.mktemp("long")
    flags = ["--train_file", tiny.write_csv(folder / "train.csv", long_rows(120, 0)), "--output_dir", folder / "out"]
    flags += ["--validation_file", tiny.write_csv(folder / "dev.csv", long_rows(60, 1)), "--max_seq_length", 20]
    flags += ["--model_name_or_path", encoder_folder(), "--learning_rate", 3e-3, "--bf16", False]
    assert main(["train", *map(str, flags)]) == 0
    return folder / "out"


def test_the_deciding_word_is_found_anywhere_and_cut_rows_are_counted(cli, run):
    file = run.with_name("dev.csv")
    whole, cut = (cli("evaluate", run, file, *flags) for flags in ([], ["--long_texts", "start"]))
    assert json.loads(whole.out)["accuracy"] >= 0.95 and "truncated" not in whole.out and "only part" not in whole.err
    assert json.loads(cut.out)["accuracy"] < 0.7 and json.loads(cut.out)["truncated"] == 60
    assert "read only part of 60 rows" in cli("predict", run, file, "--long_texts", "end").err
    report = json.loads((run / "data_report.json").read_text())["label"]
    assert (report["train"]["truncated"], report["train"]["read_in_windows"], report["warnings"]) == (0, 120, [])


def test_start_and_end_read_what_they_say_and_a_short_text_is_the_same_in_all(run):
    predictor, words = Predictor.from_pretrained(run), long_rows(1, 2)[0]["text"].split()

    def scores(way, words):
        task = predictor.task_with(None, long_texts=way)
        return predictor.answerer.records([task], [" ".join(words)], None)["label"][0]["scores"]

    assert scores("start", words) == scores("windows", words[:18]) == scores("end", words[:18])
    assert scores("end", words) == scores("windows", words[-18:]) != scores("start", words)


@pytest.mark.parametrize("seed", range(30))
def test_windows_fit_and_hold_every_token_of_both_texts(seed):
    draw = random.Random(seed)
    room, lead = draw.randint(8, 300), draw.randint(0, 3)
    texts = [
        list(range(draw.choice([lead + 1, room // 2, room + 1, draw.randint(4, 2000)])))
        for _ in range(draw.randint(1, 2))
    ]
    sides = text_windows(texts, room, lead, only_end=False)
    assert all(
        sum(map(len, window)) <= room and window[0][:lead] == texts[0][:lead] for window in zip(*sides, strict=True)
    )
    assert [sorted({token for window in side for token in window}) for side in sides] == texts


@pytest.mark.parametrize("model_class", [MultiHeadModel, QAHeadModel])
def test_a_batch_that_is_encoded_in_passes_has_the_same_gradient(encoder_folder, monkeypatch, model_class):
    task = Task("label", "classification", labels=list(tiny.TOPICS), max_seq_length=20)
    model = model_class.from_encoder(encoder_folder(), [task], head_dropout=0.0).train()
    sequences, parts = model.sequences(
        model.tasks["label"], model.featurizer.rows([row["text"] for row in long_rows(3, 0)] + ["soup"], None, None)
    )

    def gradient_and_kept_bytes():
        model.zero_grad()
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.nbytes) or tensor, lambda tensor: tensor
        ):
            loss = model(
                **model.featurizer.pad(sequences)._asdict(), labels=torch.tensor([0, 1, 2, 0]), parts=parts
            ).loss
        loss.backward()
        return [weight.grad.clone() for weight in model.parameters()], sum(kept)

    whole, much = gradient_and_kept_bytes()
    monkeypatch.setattr(encoding, "_TOKENS_KEPT", 160)
    monkeypatch.setattr(encoding, "_TOKENS_A_PASS", 40)
    in_passes, little = gradient_and_kept_bytes()
    torch.testing.assert_close(in_passes, whole, atol=1e-5, rtol=1e-3)
    assert little < much / 10


def test_earlier_checkpoints_and_the_stock_command_still_cut(cli, run, tmp_path, encoder_folder, caplog):
    old = Predictor.from_pretrained(FORMAT_1 / "multi_head")
    text = "soup " * 60
    assert old.predict("topic", [text + "goal " * 200]) == old.predict("topic", [text])
    assert "read only part of 1 rows" in caplog.text
    file = run.with_name("dev.csv")
    for start, flags, name in (
        (FORMAT_1 / "multi_head", ["--tasks.topic.train_file", file], "topic"),
        (encoder_folder(), ["--train_file", file, "--do_train"], "label"),
    ):
        assert (
            cli(
                "train", "--model_name_or_path", start, *flags, "--max_steps", 1, "--output_dir", tmp_path / name
            ).status
            == 0
        )
        assert Predictor.from_pretrained(tmp_path / name).tasks[name].long_texts == "start"


@pytest.mark.parametrize("has_cue", [True, False])
def test_key_passages_hold_the_deciding_word_and_chance_gives_none(encoder_folder, has_cue):
    model = MultiHeadModel.from_encoder(
        encoder_folder(), [Task("label", "classification", labels=list(tiny.TOPICS), max_seq_length=40)]
    )
    rows = long_rows(60, 0, words=300)
    targets = [number % 3 if has_cue else number % 2 for number in range(len(rows))]
    tokens = Dataset.from_dict(model.featurizer.rows([row["text"] for row in rows], None, None) | {"target": targets})
    passages = key_passages(model, model.tasks["label"], tokens, seed=0) or []
    assert len(passages) == (2 * len(rows) if has_cue else 0)
    cues = model.tokenizer.convert_tokens_to_ids([words[0] for words in tiny.TOPICS.values()])
    assert all(cues[row["target"]] in row["text_ids"] and row["length"] <= 40 for row in passages)
