"""The fast path against the stock encoder on a padded batch."""

import copy

import numpy as np
import pytest
import torch
from accelerate import cpu_offload
from transformers import AutoModel

from hf_unify import MultiHeadModel, Task
from hf_unify.fast import speed_up
from hf_unify.modeling.encoder.encoding import Tokens, encode, packs, read
from hf_unify.modeling.encoder.packing import Packing, rounded_size
from tests.tiny import PACKED_FAMILIES, PADDED_FAMILIES, save_encoder, sentence_rows


def load(encoder_folder, family, fused):
    model = MultiHeadModel.from_encoder(encoder_folder(family), [Task("mood", "binary", labels=["0", "1"])])
    if fused:
        speed_up(model.encoder)
    return model, AutoModel.from_pretrained(encoder_folder(family), attn_implementation="eager")


def padded_pairs(model):
    rows = sentence_rows(21)
    texts = [" ".join([row["text"]] * (1 + 7 * (number % 5 == 0))) for number, row in enumerate(rows)]
    return model.tokenizer(texts, [row["other"] for row in rows], padding=True, return_tensors="pt")


@pytest.mark.parametrize("reads", ["first", "summary", "tokens"])
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("family", PACKED_FAMILIES + PADDED_FAMILIES)
def test_outputs_and_gradients_equal_the_stock_encoders(encoder_folder, family, fused, reads):
    model, stock = load(encoder_folder, family, fused)
    assert packs(model.encoder) == (family in PACKED_FAMILIES)
    batch = padded_pairs(model)
    real = batch["attention_mask"][..., None] if reads == "tokens" else 1
    ours = encode(model.encoder.train(), Tokens(**batch), reads) * real
    theirs = read(stock.train()(**batch).last_hidden_state, batch["attention_mask"], reads) * real
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)

    direction = torch.randn_like(ours) / ours.numel() ** 0.5
    (ours * direction).sum().backward()
    (theirs * direction).sum().backward()
    for name, parameter in model.encoder.named_parameters():
        torch.testing.assert_close(parameter.grad, stock.get_parameter(name).grad, atol=1e-4, rtol=0, msg=name)


@pytest.mark.parametrize(
    ("options", "is_unpadded"),
    [
        ({}, True),
        ({"position_buckets": -1, "max_relative_positions": 5, "position_biased_input": True}, True),
        ({"share_att_key": False}, False),
        ({"pos_att_type": ["c2p"]}, False),
        ({"conv_kernel_size": 3}, False),
        ({"relative_attention": False}, False),
    ],
)
def test_deberta_skips_its_padding_where_that_gives_the_same(tmp_path, options, is_unpadded):
    model, stock = load(lambda family: save_encoder(tmp_path, family, **options), "deberta-v2", fused=True)
    batch, seen = padded_pairs(model), []
    real = batch["attention_mask"].bool()
    model.encoder.encoder.layer[0].output.LayerNorm.register_forward_hook(lambda *call: seen.append(call[2]))
    with torch.no_grad():
        torch.testing.assert_close(model.encoder(**batch)[0][real], stock(**batch)[0][real], atol=1e-4, rtol=0)
        with torch.autocast("cpu", torch.bfloat16):
            in_bf16 = model.encoder(**batch)[0][real].float()
        torch.testing.assert_close(in_bf16, stock(**batch)[0][real], atol=0.1, rtol=0)
    assert (seen[0].shape[:-1].numel() < real.numel() / 2) == is_unpadded
    assert len(model.encoder(**batch, output_hidden_states=True).hidden_states) == 3
    batch["attention_mask"][:, 2] = real[:, 2] = 0
    torch.testing.assert_close(model.encoder(**batch)[0][real], stock(**batch)[0][real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", PACKED_FAMILIES)
def test_the_encoder_still_honours_a_mask_when_called_directly(encoder_folder, family):
    model, stock = load(encoder_folder, family, fused=True)
    batch = padded_pairs(model)
    real = batch["attention_mask"].bool()
    torch.testing.assert_close(model.encoder(**batch)[0][real], stock(**batch)[0][real], atol=1e-4, rtol=0)


@pytest.mark.parametrize("in_bf16", [True, False])
@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_weights_kept_for_prediction_follow_every_change(encoder_folder, family, in_bf16):
    model, _ = load(encoder_folder, family, fused=True)
    tokens = Tokens(**padded_pairs(model) if in_bf16 else model.tokenizer(["the soup was good"], return_tensors="pt"))

    def predicted(encoder):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            return encode(encoder, tokens, "first").float()

    before, original = predicted(model.encoder), copy.deepcopy(model.encoder.state_dict())
    torch.testing.assert_close(before, encode(model.encoder, tokens, "first"), atol=0.05 if in_bf16 else 1e-5, rtol=0)
    predicted(model.encoder)
    encode(model.encoder, tokens, "first")[:, 0].sum().backward()
    torch.optim.AdamW(model.encoder.parameters(), lr=0.05, fused=True).step()
    # In fp32, the last bit of a one-row product depends on where the weights lie in memory.
    copied = predicted(copy.deepcopy(model.encoder))
    torch.testing.assert_close(predicted(model.encoder), copied, atol=0 if in_bf16 else 1e-5, rtol=0)
    assert not torch.allclose(predicted(model.encoder), before, atol=0.05)
    model.encoder.load_state_dict(original)
    assert torch.equal(predicted(model.encoder), before)


def test_a_model_that_was_made_in_inference_mode_answers(encoder_folder):
    with torch.inference_mode():
        model, stock = load(encoder_folder, "bert", fused=True)
        batch = model.tokenizer(["the soup was good"], return_tensors="pt")
        ours = encode(copy.deepcopy(model.encoder), Tokens(**batch), "tokens")
        torch.testing.assert_close(ours, stock(**batch)[0], atol=1e-5, rtol=0)


def test_left_padding_changes_nothing(encoder_folder):
    model, _ = load(encoder_folder, "bert", fused=True)
    texts = ["the soup was good", "bad"]
    left, right = (
        model.tokenizer(texts, padding=True, padding_side=side, return_tensors="pt") for side in ("left", "right")
    )
    torch.testing.assert_close(model.eval()(**left).logits, model(**right).logits)


def test_the_encoder_sees_little_more_than_the_real_tokens(encoder_folder):
    model, _ = load(encoder_folder, "bert", fused=True)
    batch, seen = padded_pairs(model), []
    model.encoder.embeddings.register_forward_hook(lambda _, __, output: seen.append(output.shape[:2].numel()))
    model(**batch)
    assert seen[0] <= batch["attention_mask"].sum() * 1.07 < batch["input_ids"].numel() / 2


def test_token_counts_round_to_few_shapes():
    sizes = {size: rounded_size(size, 16) for size in range(256, 4096)}
    assert all(size <= rounded <= size * 17 / 16 for size, rounded in sizes.items())
    assert len(set(sizes.values())) <= 65


@pytest.mark.parametrize("seed", range(10))
def test_packed_attention_equals_attention_on_each_sequence(seed):
    random = np.random.default_rng(seed)
    lengths, window = random.integers(1, 150, random.integers(1, 30)), [None, 5][seed % 2]
    packing = Packing(np.arange(150) < lengths[:, None], torch.device("cpu"))
    qkv = torch.from_numpy(random.normal(size=(packing.size, 3, 2, 4)))
    output = packing.attend(qkv, 0.5, lambda weights: weights, 0.0, window)
    for start, length in zip(packing.starts, lengths, strict=True):
        query, key, value = qkv[start : start + length].permute(1, 2, 0, 3)
        near = (torch.arange(length)[:, None] - torch.arange(length)).abs() < (window or length)
        alone = torch.nn.functional.scaled_dot_product_attention(query, key, value, near, scale=0.5)
        torch.testing.assert_close(output[start : start + length], alone.transpose(0, 1).flatten(1))


def test_offloaded_layers_run_through_their_hooks(encoder_folder):
    model, _ = load(encoder_folder, "bert", fused=True)
    tokens = Tokens(**padded_pairs(model))
    with torch.no_grad():
        expected = encode(model.encoder, tokens, "first")
        cpu_offload(model.encoder.encoder.layer[1], torch.device("cpu"))
        torch.testing.assert_close(encode(model.encoder, tokens, "first"), expected, atol=1e-4, rtol=0)


def test_the_last_layers_shortcut_holds_with_biases_and_dropped_attention(encoder_folder):
    model, _ = load(encoder_folder, "bert", fused=True)
    tokens, attention = Tokens(**padded_pairs(model)), model.encoder.encoder.layer[-1].attention.self
    for linear in (attention.query, attention.key, attention.value):
        torch.nn.init.normal_(linear.bias)
    # As after dropout, a token's shares no longer add up to 1.
    attention.dropout.forward = lambda shares: shares * 1.5
    torch.testing.assert_close(encode(model.encoder, tokens, "first"), encode(model.encoder, tokens, "tokens")[:, 0])


@pytest.mark.parametrize("reads", ["first", "tokens"])
def test_weights_in_half_precision_take_the_fp32_that_cudas_autocast_gives(encoder_folder, reads):
    model, _ = load(encoder_folder, "bert", fused=True)
    tokens = Tokens(**padded_pairs(model))
    expected = encode(model.encoder, tokens, reads)
    model.bfloat16().encoder.embeddings.register_forward_hook(lambda _, __, output: output.float())
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(encode(model.encoder, tokens, reads).float(), expected, atol=0.1, rtol=0)
