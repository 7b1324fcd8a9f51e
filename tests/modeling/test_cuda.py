"""The CUDA path: on a GPU where there is one, and everywhere on the meta device, which has shapes and no values."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModel

from hf_unify import MultiHeadModel, QAHeadModel, Task
from hf_unify.fast import speed_up
from hf_unify.modeling.encoder.encoding import Tokens, encode
from hf_unify.modeling.encoder.packing import Packing
from hf_unify.modeling.encoder.precision import to_device
from hf_unify.modeling.heads.span_table import SPAN_HEADS
from tests import tiny

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
TEXTS = [row["text"] for row in tiny.sentence_rows(6)]
LABELS = {
    "classification": [0, 1, 2, 0, 1, 2],
    "binary": [0.0, 1.0] * 3,
    "multi_label": [[0.0, 1.0, 1.0, 0.0]] * 6,
    "regression": [2.5] * 6,
    "span": [[1, 2]] * 6,
}


@pytest.fixture(params=[(MultiHeadModel, "shared"), (QAHeadModel, "shared"), (QAHeadModel, "separate")])
def model(request, encoder_folder):
    topic, *others = tiny.sentence_tasks()
    spans = [Task(head, "span", span_head=head) for head in SPAN_HEADS]
    kind, layout = request.param
    options = {"question_layout": layout} if kind is QAHeadModel else {}
    built = kind.from_encoder(encoder_folder(), [replace(topic, class_weight=[1, 2, 3]), *others, *spans], **options)
    speed_up(built.encoder)
    return built.train()


def loss_of(model, task, device):
    tokens = model.featurizer.pad(model.sequences(task, model.featurizer.rows(TEXTS, None, 64))[0]).to(device)
    asked = list(range(len(task.labels))) if task.kind == "classification" else None
    return model(**tokens._asdict(), task=task.name, labels=to_device(LABELS[task.kind], device), asked=asked).loss


class Waits(TorchFunctionMode):
    """The calls that copy to the device in a way that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name, kwargs = function(*args, **kwargs or {}), function.__name__, kwargs or {}
        if isinstance(result, torch.Tensor) and result.is_meta and not kwargs.get("non_blocking"):
            from_host = any(isinstance(part, torch.Tensor) and part.is_cpu and part.ndim for part in tree_leaves(args))
            if from_host or name in ("tensor", "as_tensor", "new_tensor"):
                self.found.append(name)
        return result


@pytest.fixture
def waits_of(monkeypatch):
    """Gives the waits in a step of each task. Reading a value back from the meta device raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)

    def find(model):
        model.to("meta")
        with Waits() as waits:
            for task in model.tasks.values():
                loss_of(model, task, model.device).backward()
        assert all(weight.grad is not None for weight in model.parameters())
        return waits.found

    return find


def test_no_head_waits_for_the_device(model, waits_of):
    assert waits_of(model) == []


@pytest.mark.parametrize("family", tiny.PACKED_FAMILIES)
def test_no_packed_encoder_waits_for_the_device(encoder_folder, family, waits_of):
    model = MultiHeadModel.from_encoder(encoder_folder(family), tiny.sentence_tasks())
    speed_up(model.encoder)
    assert waits_of(model.train()) == []


@pytest.mark.parametrize("window", [None, 5])
def test_the_varlen_kernel_is_asked_for_the_same_attention(window, monkeypatch):
    def as_documented(query, key, value, bounds, key_bounds, longest, longest_key, *, scale, **options):
        assert (options["dropout_p"], options["is_causal"]) == (0.25, False)
        assert torch.equal(bounds, key_bounds) and bounds.dtype == torch.int32
        assert bounds.diff().max() <= longest == longest_key
        outputs, (left, right) = [], (options[f"window_size_{side}"] or longest for side in ("left", "right"))
        for begin, end in pairwise(bounds.tolist()):
            parts = (part[begin:end].transpose(0, 1) for part in (query, key, value))
            near = torch.ones(end - begin, end - begin, dtype=torch.bool).triu(-left).tril(right)
            outputs.append(torch.nn.functional.scaled_dot_product_attention(*parts, near, scale=scale).transpose(0, 1))
        return (torch.cat(outputs),)

    packing, on_meta = (Packing(np.arange(40) < [[40], [3], [22]], torch.device(name)) for name in ("cpu", "meta"))
    qkv = torch.randn(packing.size, 3, 2, 8, generator=torch.Generator().manual_seed(0))
    assert on_meta._attend_varlen(qkv.to("meta"), 0.5, 0.25, window).shape == (packing.size, 16)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", as_documented)
    found = packing._attend_varlen(qkv, 0.5, 0.25, window)
    expected = packing.attend(qkv, 0.5, lambda x: x, 0.0, window)
    torch.testing.assert_close(found[: packing.token_count], expected[: packing.token_count])


@needs_gpu
@pytest.mark.parametrize("window", [None, 5])
def test_attention_dropout_on_a_gpu_is_unpadded_and_its_gradient_drops_the_same(window):
    packing, rate = Packing(np.arange(32) < [[32], [3], [22]], torch.device("cuda")), 0.25
    qkv = torch.randn(packing.size, 3, 4, 32, generator=torch.Generator().manual_seed(0))
    # With a one-hot value for each position, the output is the attention's shares themselves.
    qkv[:, 2] = torch.eye(32)[packing.positions[0].cpu(), None]
    qkv, real = qkv.to("cuda", torch.bfloat16).requires_grad_(), slice(packing.token_count)
    whole, dropped = (packing.attend(qkv, 0.1, None, one, window)[real].float() for one in (0.0, rate))
    assert "_groups" not in vars(packing)

    assert (dropped[whole > 0] == 0).float().mean().item() == pytest.approx(rate, abs=0.04)
    torch.testing.assert_close(dropped[dropped > 0], whole[dropped > 0] / (1 - rate), rtol=0.02, atol=0)
    dropped.sum().backward()
    received = dropped[:32].view(32, 4, 32).sum(0).T
    torch.testing.assert_close(qkv.grad[:32, 2, :, 0].float(), received, rtol=0.02, atol=0.01)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("family", tiny.PACKED_FAMILIES)
def test_half_precision_stays_near_the_stock_encoder(encoder_folder, family, device):
    model = MultiHeadModel.from_encoder(encoder_folder(family), tiny.sentence_tasks()).to(device)
    speed_up(model.encoder)
    stock = AutoModel.from_pretrained(encoder_folder(family), attn_implementation="eager")
    batch = model.tokenizer(TEXTS, padding=True, return_tensors="pt")
    real = batch["attention_mask"].bool()
    with torch.autocast(device, torch.bfloat16):
        ours = encode(model.encoder, Tokens(**batch).to(torch.device(device)), "tokens")
    ours, theirs = ours.float().cpu()[real], stock(**batch)[0][real]
    torch.testing.assert_close(ours, theirs, atol=0.06, rtol=0)

    direction = torch.randn(ours.shape, generator=torch.Generator().manual_seed(0))
    (ours * direction).sum().backward()
    (theirs * direction).sum().backward()
    found, expected = (one.get_input_embeddings().weight.grad.cpu() for one in (model, stock))
    assert (found - expected).norm() < 0.03 * expected.norm()


@needs_gpu
def test_a_step_on_a_gpu_gives_the_cpus_loss_and_never_waits(model):
    device = torch.device("cuda")
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    on_gpu = copy.deepcopy(model).to(device)
    for task in model.tasks.values():
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = loss_of(on_gpu, task, device)
            loss.backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert loss.item() == pytest.approx(loss_of(model, task, torch.device("cpu")).item(), rel=1e-3)
