"""Encoders and machines other than the usual ones run rightly, or are refused."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForQuestionAnswering, PreTrainedModel

from hf_unify import MultiHeadModel, Predictor, Task, UnifyTrainer, UnifyTrainingArguments, UsageError
from hf_unify.fast.process import use_all_cores
from hf_unify.modeling import answering
from hf_unify.modeling.encoder import packing
from hf_unify.modeling.encoder.packing import Packing
from tests import tiny

MOOD = Task("mood", "binary", ["text"], "mood", labels=["0", "1"])
OWN_CODE = """
from transformers import BertConfig, BertModel


class OwnConfig(BertConfig):
    model_type = "own_encoder"


class OwnModel(BertModel):
    config_class = OwnConfig

    def forward(self, *args, **kwargs):
        return (-super().forward(*args, **kwargs)[0],)
"""


def train(model, folder, rows=None, **settings):
    args = UnifyTrainingArguments(str(folder), **{"max_steps": 2, "bf16": False} | settings)
    rows = pd.DataFrame(rows or tiny.sentence_rows(16))
    trainer = UnifyTrainer(model, args, [MOOD], rows, rows)
    trainer.train()
    trainer.save_model()
    return trainer


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("squeezebert", {"embedding_size": 32}),
        ("layoutlm", {}),
        ("luke", {"entity_vocab_size": 4, "entity_emb_size": 8}),
    ],
)
def test_they_train_and_answer_at_full_length(tmp_path, family, options):
    train(tiny.save_encoder(tmp_path / "encoder", family, **options), tmp_path / "out")
    short, long = Predictor.from_pretrained(tmp_path / "out").predict(None, ["soup", "good goal " * 200])
    assert short["score"] != long["score"]


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {}), ("opt", {"word_embed_proj_dim": 32, "ffn_dim": 8}), ("bert", {"is_decoder": True})],
)
def test_a_decoder_is_refused_unless_it_is_pooled(tmp_path, family, options):
    encoder = tiny.save_encoder(tmp_path / "encoder", family, **options)
    with pytest.raises(UsageError, match="pooling: mean"):
        train(encoder, tmp_path / "out")
    first, second = Predictor(train(encoder, tmp_path / "out", pooling="mean").model).predict(None, ["soup", "goal"])
    assert first["score"] != second["score"]


def test_a_stock_head_that_does_more_than_ours_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tiny, "tokenizer_for", lambda _: tiny.byte_bpe())
    folder = tiny.save_encoder(
        tmp_path, "longformer", AutoModelForQuestionAnswering, attention_window=4, sep_token_id=2
    )
    with pytest.raises(UsageError, match="other answers"):
        Predictor.from_pretrained(folder)


@pytest.mark.parametrize("special", [True, False])
def test_an_added_marker_is_one_token_and_a_literal_separator_is_text(tmp_path, special):
    encoder, tokenizer = tiny.save_encoder(tmp_path / "encoder"), tiny.wordpiece()
    tokenizer.add_tokens(["<e1>"], special_tokens=special)
    tokenizer.save_pretrained(encoder)
    train(encoder, tmp_path / "out", [row | {"text": f"<e1> {row['text']}"} for row in tiny.sentence_rows(16)])
    predictor = Predictor.from_pretrained(tmp_path / "out")
    marker, separator = predictor.model.featurizer.token_ids(["<e1>", "[SEP]"])
    assert marker == [len(tokenizer) - 1] and tokenizer.sep_token_id not in separator
    assert predictor.predict(None, ["<e1> soup"])


def test_an_encoder_with_its_own_code_needs_trust(cli, data_folder, tmp_path):
    encoder = Path(tiny.save_encoder(tmp_path / "encoder"))
    (encoder / "own.py").write_text(OWN_CODE)
    config = json.loads((encoder / "config.json").read_text())
    config |= {"model_type": "own_encoder", "auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}}
    (encoder / "config.json").write_text(json.dumps(config))

    with pytest.raises(UsageError, match="trust_remote_code"):
        train(str(encoder), tmp_path / "out")
    expected = Predictor(train(str(encoder), tmp_path / "out", trust_remote_code=True).model).predict(None, ["soup"])
    assert "trust_remote_code" in cli("predict", tmp_path / "out", data_folder / "test.csv").err
    loaded = Predictor.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert type(loaded.model.encoder).__name__ == "OwnModel"
    assert loaded.predict(None, ["soup"])[0]["score"] == pytest.approx(expected[0]["score"])


def test_a_tokenizer_that_is_only_a_sentencepiece_model(tmp_path):
    import sentencepiece

    encoder = Path(tiny.save_encoder(tmp_path / "encoder", "deberta-v2"))
    for path in encoder.glob("tokenizer*"):
        path.unlink()
    texts = [row["text"] for row in tiny.sentence_rows(200)]
    names = {
        "pad_piece": "[PAD]",
        "bos_piece": "[CLS]",
        "eos_piece": "[SEP]",
        "unk_piece": "[UNK]",
        "pad_id": 0,
        "bos_id": 1,
        "eos_id": 2,
        "unk_id": 3,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=encoder / "spm", vocab_size=40, minloglevel=2, **names
    )
    train(str(encoder), tmp_path / "out")
    first, second = Predictor.from_pretrained(tmp_path / "out").predict(None, ["soup", "goal"])
    assert first["score"] != second["score"]


def test_no_model_asks_for_kernels_from_the_hub(encoder_folder, tmp_path, monkeypatch):
    asked, original = [], PreTrainedModel.set_use_kernels
    monkeypatch.setattr(
        PreTrainedModel,
        "set_use_kernels",
        lambda self, use, *rest, **options: asked.append(use) or original(self, use, *rest, **options),
    )
    train(encoder_folder(), tmp_path)
    Predictor.from_pretrained(tmp_path)
    assert asked and not any(asked)


def test_half_precision_weights_train_and_a_scaler_is_not_missed(encoder_folder, tmp_path):
    model = MultiHeadModel.from_encoder(encoder_folder(), [MOOD]).to(torch.bfloat16)
    assert train(model, tmp_path).model.dtype == torch.float32
    torch.save({"scale": 1024.0}, tmp_path / "checkpoint-2/scaler.pt")
    rows = pd.DataFrame(tiny.sentence_rows(16))
    resumed = UnifyTrainer(
        MultiHeadModel.from_encoder(encoder_folder(), [MOOD]),
        UnifyTrainingArguments(str(tmp_path), max_steps=3, bf16=False),
        [MOOD],
        rows,
        rows,
    )
    assert resumed.train(True).global_step == 3


def test_loader_workers_get_no_weights(encoder_folder, tmp_path):
    settings = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    trainer = train(encoder_folder(), tmp_path, **settings)
    assert b"BertModel" not in pickle.dumps(trainer.train_dataset)
    assert trainer.get_train_dataloader().persistent_workers


def test_threads_follow_a_containers_quota(monkeypatch):
    chosen = []
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda _: 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    use_all_cores()
    assert chosen == [1]


def test_a_second_gpu_that_would_idle_is_named(tmp_path, monkeypatch, caplog):
    from transformers import TrainingArguments

    original = TrainingArguments.__post_init__
    monkeypatch.setattr(TrainingArguments, "__post_init__", lambda self: original(self) or setattr(self, "_n_gpu", 2))
    UnifyTrainingArguments(str(tmp_path))
    assert "accelerate launch --multi_gpu" in caplog.text


def test_a_pass_on_a_gpu_is_bounded_by_what_it_allocates(encoder_folder):
    answerer = answering.Answerer(MultiHeadModel.from_encoder(encoder_folder(), [MOOD]).to("meta"), "fp32")
    lengths = np.array([512, 4096, 4096, *[6] * 8000])
    passes = [(len(chosen), lengths[chosen].max()) for chosen in answerer._passes(lengths)]
    assert sum(rows for rows, _ in passes) == len(lengths)
    assert max(rows * longest for rows, longest in passes) <= 32768
    assert max(rows * longest**2 for rows, longest in passes) <= 32768 * 512


class AttentionCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            self.shapes.append((args[0].shape, args[3].shape))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(("rows", "length", "window"), [(8192, 4, None), (70_000, 3, None), (8, 4096, 65)])
def test_attention_on_a_gpu_fits_the_grid_with_one_mask_for_all_heads(rows, length, window):
    batch = Packing(np.ones((rows, length), dtype=bool), torch.device("meta"))
    with AttentionCalls() as calls:
        batch.attend(torch.empty(batch.size, 3, 12, 8, device="meta"), 1.0, None, 0.1, window)
    assert sum(query[0] for query, _ in calls.shapes) == rows
    assert all(max(query[:2]) <= 65_535 and mask[1] == 1 for query, mask in calls.shapes)


@pytest.mark.parametrize("is_built_in", [True, False])
def test_the_variable_length_kernel_needs_flash_attention(monkeypatch, is_built_in):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: is_built_in)
    assert packing._has_varlen(torch.device("meta"), 64) == is_built_in
