import pytest
import torch

from hf_unify.fast.dropout import PooledDropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_it_drops_the_rate_and_keeps_the_mean(rate, dtype):
    torch.manual_seed(0)
    output = PooledDropout(rate)(torch.ones(1000, 1000, dtype=dtype)).double()
    assert (output == 0).double().mean() == pytest.approx(rate, abs=0.004)
    assert output.mean() == pytest.approx(1, abs=0.002)


def test_each_call_has_an_independent_mask_that_the_seed_decides():
    dropout, ones = PooledDropout(0.5), torch.ones(100_000)
    torch.manual_seed(1)
    masks = torch.stack([dropout(ones) for _ in range(8)])
    assert (masks.corrcoef() - torch.eye(8)).abs().max() < 0.02
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), masks[0])


def test_it_is_off_in_evaluation_and_masks_the_gradient_in_training():
    dropout, ones = PooledDropout(0.5), torch.ones(50, requires_grad=True)
    output = dropout(ones)
    output.sum().backward()
    assert torch.equal(ones.grad, output)
    assert torch.equal(dropout.eval()(ones), ones)
