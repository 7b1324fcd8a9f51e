import pytest
import torch

from hf_unify.fast.clipping import clip_in_step, clips_in_step


def test_it_makes_the_updates_of_torchs_own_clipping():
    torch.manual_seed(0)
    ours, plain = ([torch.nn.Parameter(torch.ones(shape)) for shape in ((40, 7), (5,), (3,))] for _ in range(2))
    fused, stock = torch.optim.AdamW(ours, 0.1, fused=True), torch.optim.AdamW(plain, 0.1)
    assert clips_in_step(fused)
    assert not clips_in_step(stock)
    for size in (5.0, 0.001, 0.3):
        for one, other in zip(ours[:2], plain, strict=False):
            one.grad = size * torch.randn_like(one)
            other.grad = one.grad.clone()
        assert clip_in_step(fused, 0.5) == pytest.approx(torch.nn.utils.clip_grad_norm_(plain, 0.5).item(), rel=1e-5)
        fused.step()
        stock.step()
    torch.testing.assert_close(ours, plain)
