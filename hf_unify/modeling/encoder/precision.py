"""The device: copying to it, and the mixed precision that it does natively."""

from typing import Any

import torch

from ..errors import require_choice

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu":
        # oneDNN also runs bf16 on plain AVX-512, but by emulation, which is slower than fp32.
        features = torch.cpu.get_capabilities()
        return "bf16" if (features.get("avx512_bf16") or features.get("amx_bf16")) and has_onednn_bf16() else "fp32"
    return "fp32"


def has_onednn_bf16() -> bool:
    """False also where ONEDNN_MAX_CPU_ISA holds oneDNN below what the CPU can do."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def autocast(device: torch.device, precision: str) -> torch.autocast:
    require_choice("precision", precision, DTYPES)
    return torch.autocast(device.type, DTYPES[precision] if precision != "fp32" else None, enabled=precision != "fp32")


def to_device(values: Any, device: torch.device) -> torch.Tensor:
    """Without waiting: a plain copy first lets the device finish all that it has been given."""
    # CUDA has read the host's memory by the time that this returns. MPS may not have.
    return torch.as_tensor(values).to(device, non_blocking=device.type not in ("cpu", "mps"))
