"""Fast paths for GPUs, and whether they can run."""

import functools
from types import ModuleType

import torch

from naopipe.pipeline.runtime.progress import console


@functools.cache
def kernels_for(device: torch.device) -> ModuleType | None:
    """Returns the module of Triton kernels, or None on a CPU and where Triton or a C compiler is missing."""
    if device.type != "cuda":
        return None
    try:
        from naopipe.pipeline.runtime.kernels import triton_kernels as kernels

        one = torch.ones(1, 1, dtype=torch.int64, device=device)
        kernels.suppress(torch.zeros(1, 1, 4, device=device), one.bool(), one, 0.5, 1)
    except Exception as error:  # Triton raises many kinds
        console.print(f"The GPU is not at its fastest, because Triton does not work here: {str(error).strip()[:200]}")
        return None
    return kernels
