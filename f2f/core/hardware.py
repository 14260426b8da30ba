"""What this process computes on, and in which number type."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

Map = Callable[..., Iterator[Any]]

_MOST_ITEMS_AT_ONCE = 8
"""Each may hold a gigabyte of a backbone's activations."""


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fast_dtype() -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Elsewhere it is emulated, and slower than float32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(width: int = 16) -> torch.autocast:
    """Run convolutions in the fast number type, for models whose weights stay float32.

    `width` is that of a model's dilated convolutions. Unless it is a multiple of 16, oneDNN's bfloat16 gradient of
    their weights is NaN or crashes, so a processor then stays in float32.
    The cache of cast weights is off: any thread may clear it at any moment, which changes how gradients add up.
    """
    enabled = fast_dtype() == torch.bfloat16 and (device().type == "cuda" or width % 16 == 0)
    return torch.autocast(device().type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making a network with repeatable weights, without touching the caller's random state."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def repeatable() -> Iterator[Map]:
    """Yields a parallel `map` whose results do not depend on how many cores or threads there are.

    A sum that is split between threads rounds differently for each split, so here each item has one thread.
    """
    threads = torch.get_num_threads()
    workers = 1 if torch.cuda.is_available() else min(threads, _MOST_ITEMS_AT_ONCE)
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
