import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, pipeline

from hf_unify import Predictor, UsageError
from tests import tiny

TEXTS = ["the soup was good", "", "we saw a bad match near Oslo today", "大阪"]
LONG = "the soup was good " * 40 + "a bad ferry " * 40


def stock_vectors(encoder, tokenizer, texts, pooling, **options):
    with torch.no_grad():
        found = [encoder(**tokenizer(text, return_tensors="pt", **options))[0][0] for text in texts]
    return np.array([hidden.mean(0) if pooling == "mean" else hidden[0] for hidden in found])


@pytest.mark.parametrize(("family", "pooling"), [("bert", "mean"), ("bert", "cls"), ("mpnet", "mean")])
def test_a_bare_encoder_embeds_as_it_was_trained_to(tmp_path, family, pooling):
    folder, prompt = tiny.save_encoder(tmp_path, family), "what: " * (pooling == "mean")
    if prompt:
        tiny.state_reading(folder, prompt)
    predictor = Predictor.from_pretrained(folder, precision="fp32")
    stock = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    wanted = stock_vectors(*stock, [prompt + text for text in TEXTS], pooling)
    assert np.allclose(predictor.embed(TEXTS, normalize=False), wanted, atol=1e-5)
    assert np.allclose(predictor.embed(pd.Series(TEXTS)), wanted / np.linalg.norm(wanted, axis=1)[:, None], atol=1e-5)
    cut = stock_vectors(*stock, [LONG], pooling, truncation=True, max_length=20)
    assert np.allclose(predictor.embed(LONG, False, "", max_seq_length=20, long_texts="start"), cut, atol=1e-5)
    assert predictor.embed([]).shape == (0, 32)


def test_embeddings_equal_those_of_sentence_transformers(encoder_folder, tmp_path):
    stock = pytest.importorskip("sentence_transformers").SentenceTransformer(encoder_folder(), device="cpu")
    stock.save(str(tmp_path), create_model_card=False)
    ours = Predictor.from_pretrained(tmp_path, precision="fp32").embed(TEXTS)
    assert np.allclose(ours, stock.encode(TEXTS, normalize_embeddings=True), atol=1e-5)


def test_dense_modules_are_applied_and_other_poolings_refused(encoder_folder, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

    def saved(name, *later):
        stock = library.SentenceTransformer(modules=[modules.Transformer(encoder_folder()), *later], device="cpu")
        stock.save(str(tmp_path / name), create_model_card=False)
        return stock

    dense = modules.Dense(32, 16), modules.Dense(16, 8, bias=False, activation_function=None)
    stock = saved("dense", modules.Pooling(32, "cls"), *dense, modules.Normalize())
    ours = Predictor.from_pretrained(tmp_path / "dense", precision="fp32")
    assert np.allclose(ours.embed(TEXTS), stock.encode(TEXTS), atol=1e-5)
    assert ours.embed([]).shape == (0, 8)
    for name, later in {
        "max": [modules.Pooling(32, "max")],
        "mean": [modules.Pooling(32, ["cls", "mean"])],
        "LayerNorm": [modules.Pooling(32), modules.LayerNorm(32)],
    }.items():
        saved(name, *later)
        with pytest.raises(UsageError, match=f"{name}.*which embed lacks"):
            Predictor.from_pretrained(tmp_path / name)


def test_all_of_a_long_text_counts(sentence_encoder):
    predictor = Predictor.from_pretrained(sentence_encoder, precision="fp32")
    start, end, whole = (predictor.embed([LONG], long_texts=how)[0] for how in ("start", "end", "windows"))
    assert min(whole @ start, whole @ end) > start @ end
    assert np.allclose(predictor.embed([TEXTS[0], LONG, TEXTS[2]])[1], whole, atol=1e-5)


def test_a_bare_encoder_answers_nothing(cli, encoder_folder, data_folder):
    with pytest.raises(UsageError, match="no trained head"):
        Predictor.from_pretrained(encoder_folder()).predict(None, TEXTS)
    for command in ("predict", "evaluate"):
        status, out, error = cli(command, encoder_folder(), data_folder / "test.csv")
        assert (status, out) == (2, "") and "no trained head" in error


@pytest.mark.parametrize("variant", ["multi_head", "span"])
def test_a_checkpoint_and_its_export_embed_with_the_trained_encoder(cli, trained, tmp_path, variant):
    predictor = Predictor.from_pretrained(trained(variant))
    vectors = predictor.embed([*TEXTS, LONG], normalize=False)
    assert np.allclose(
        vectors[:4], stock_vectors(predictor.model.encoder, predictor.model.tokenizer, TEXTS, "cls"), atol=1e-5
    )
    if variant == "multi_head":
        assert cli("export", trained(variant), tmp_path / "fast").status == 0
        assert np.allclose(
            Predictor.from_pretrained(tmp_path / "fast").embed([*TEXTS, LONG], False), vectors, atol=1e-4
        )
        assert cli("export", trained(variant), tmp_path / "small", "--onnx", "--int8").status == 0
        rounded = Predictor.from_pretrained(tmp_path / "small").embed([*TEXTS, LONG])
        assert (rounded * predictor.embed([*TEXTS, LONG])).sum(1).min() > 0.99


def test_feature_extraction_gives_what_the_stock_pipeline_gives(encoder_folder):
    ours = Predictor.from_pretrained(encoder_folder()).model.as_pipeline("feature-extraction", precision="fp32")
    stock = pipeline("feature-extraction", encoder_folder(), device="cpu")
    for one, other in zip([ours(TEXTS[0]), *ours(TEXTS)], [stock(TEXTS[0]), *stock(TEXTS)], strict=True):
        assert isinstance(one, list) and np.shape(one) == np.shape(other) and np.allclose(one, other, atol=1e-5)
    options = {"return_tensors": True, "tokenize_kwargs": {"truncation": True, "max_length": 9}}
    assert torch.allclose(ours(LONG, **options), stock(LONG, **options), atol=1e-5)
    assert np.shape(ours(LONG, truncation=True)) == (1, 130, 32)
    with pytest.raises(UsageError, match="truncation=True"):
        ours(LONG)
