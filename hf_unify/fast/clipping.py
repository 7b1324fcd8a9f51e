"""Gradient clipping in one pass over the gradients."""

import torch


def gradient_norm(optimizer: torch.optim.Optimizer) -> torch.Tensor:
    gradients = [
        weight.grad for group in optimizer.param_groups for weight in group["params"] if weight.grad is not None
    ]
    if gradients and gradients[0].device.type == "cpu":
        # BLAS reads them about twice as fast as torch's own norm.
        return torch.stack([torch.dot(flat, flat) for flat in map(torch.flatten, gradients)]).sum().sqrt()
    return torch.nn.utils.get_total_norm(gradients)


def clips_in_step(optimizer: torch.optim.Optimizer) -> bool:
    return type(optimizer) is torch.optim.AdamW and all(group["fused"] for group in optimizer.param_groups)


def clip_in_step(optimizer: torch.optim.Optimizer, max_norm: float) -> torch.Tensor:
    """Has the fused optimizer scale the gradients as it reads them, as it would for a loss scaler. Gives their norm."""
    norm = gradient_norm(optimizer)
    optimizer.grad_scale = ((norm + 1e-6) / max_norm).clamp(min=1.0)  # type: ignore[attr-defined]
    return norm
