"""What this process computes on, and in which number type."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_dtype() -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Elsewhere it is emulated, and slower than float32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast() -> torch.autocast:
    """Run convolutions in the fast number type, for models whose weights stay float32.

    The cache of cast weights is off: any thread may clear it at any moment, which changes how gradients add up.
    """
    return torch.autocast(device().type, torch.bfloat16, enabled=fast_dtype() == torch.bfloat16, cache_enabled=False)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, which then zeroes its pages again.

    This holds for the whole process, so only processes that are f2f's own call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making a network with repeatable weights, without touching the caller's random state."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
