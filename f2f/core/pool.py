"""Running plain functions on workers. Ray only places, restarts and collects."""

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import torch

from f2f.core import hardware
from f2f.core.allocator import keep_freed_memory
from f2f.core.errors import F2FError, StorageError
from f2f.core.ray_start import ray_is_running, ray_session

ATTEMPTS = 3
_WORKERS_PER_CORE = 4
_START_SECONDS = 12
"""What Ray and its workers take to start."""
_GAIN_PER_WORKER = 0.15
"""In speed, for each worker after the first, over one process that has all the cores."""
_TELLING_SECONDS = 10
"""Until then, the pace of jobs says more about loading than about the work."""
_SETTLE_SECONDS = 5
_PATIENCE_SECONDS = 90
"""How long jobs may wait while no worker at all is up."""


class WorkerDiedError(F2FError):
    """A job took its worker down on every attempt."""


@dataclass(eq=False)
class _Job:
    key: Hashable
    function: Callable[..., object]
    args: tuple[object, ...]
    seat: int | None
    deaths: int = 0


def default_workers() -> int:
    """Two workers a GPU, so that one decodes while the other computes; else a few cores each."""
    cores = hardware.cores()
    return min(2 * torch.cuda.device_count() or max(2, cores // 4), cores)


def _attempt(function: Callable[..., object], args: tuple[object, ...]) -> object:
    try:
        return function(*args)
    except F2FError as error:
        return error
    except (MemoryError, torch.OutOfMemoryError):
        return F2FError("It ran out of memory. Use fewer --workers, a smaller --max-size, or a smaller batch.")


class _Worker:
    def __init__(self, threads: int, paths: Sequence[str]) -> None:
        sys.path += [path for path in paths if path not in sys.path]  # where the driver found a user's model
        torch.set_num_threads(min(threads, hardware.cores()))
        keep_freed_memory()

    def ready(self) -> int:
        return os.getpid()

    def call(self, function: Callable[..., object], args: tuple[object, ...]) -> object:
        return _attempt(function, args)


class Pool:
    """Workers that take jobs from one queue. A single local worker is the calling process itself, without Ray.

    Ray starts with the first job, so a pool that is never used costs nothing. With `workers=None`, the count
    follows from the machine or the cluster, and the calling process works alone until Ray would repay its start.
    With `costs`, largest first, there is at most one worker for each, and
    GPUs that must be shared are dealt out by them.
    """

    def __init__(self, workers: int | None, address: str | None = None, costs: Sequence[float] = ()) -> None:
        if workers is not None and workers < 1:
            raise F2FError(f"--workers must be 1 or more, not {workers}.")
        if costs:
            one_core = hardware.cores() == 1 and not (address or ray_is_running() or torch.cuda.is_available())
            workers = min(workers or (1 if one_core else len(costs)), len(costs))
        self._may_grow = not (workers or address or ray_is_running() or torch.cuda.device_count() > 1)
        self.workers = workers or (0 if address else 1 if self._may_grow else default_workers())
        self.on_cluster = address is not None
        self._address, self._costs, self._stack = address, costs, ExitStack()
        self._queue: deque[_Job] = deque()
        self._actors: dict[int, Any] = {}  # by seat
        self._idle: list[int] = []
        self._busy: dict[Any, tuple[int, _Job | None]] = {}  # by pending result; without a job, it is starting up
        self._ray: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def _inline(self) -> bool:
        return self.workers == 1 and not self.on_cluster

    def expect(self, seconds: float) -> None:
        """Say how long the work that is left would take the calling process. That may raise `workers`."""
        if self._may_grow and seconds / (1 + _GAIN_PER_WORKER * (default_workers() - 1)) + _START_SECONDS < seconds:
            self.workers = default_workers()

    def submit(
        self,
        key: Hashable,
        function: Callable[..., object],
        *args: object,
        seat: int | None = None,
        first: bool = False,
    ) -> None:
        """Queue a job for any worker, or for the one numbered `seat`. With `first`, it goes before those waiting."""
        (self._queue.appendleft if first else self._queue.append)(_Job(key, function, args, seat))

    def results(self) -> Iterator[tuple[Any, Any]]:
        """(key, value) as jobs finish, until none is left.

        A job that raised an `F2FError` gives that error as its value, but a `StorageError` ends everything.
        """
        for job, value in chain(self._here(), self._on_workers()):
            if isinstance(value, StorageError):
                raise value
            yield job.key, value

    def on_every_node(self, function: Callable[..., object], *args: object) -> dict[str, Any]:
        """By node address, a function's value on each node that can run workers."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.start()
        task = self._ray.remote(num_cpus=0)(function)
        calls = {
            node["NodeManagerAddress"]: task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(*args)
            for node in self._ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        try:
            return dict(zip(calls, self._ray.get(list(calls.values()), timeout=_PATIENCE_SECONDS)))
        except self._ray.exceptions.RayError as error:
            raise F2FError(
                f"A node of the cluster cannot run f2f. Install the same version on each.\n{error}"
            ) from error

    def start(self) -> None:
        """Start the workers now, without waiting for them."""
        if self._inline or self._ray:
            return
        self._stack.enter_context(ray_session(self._address))
        import ray

        self._ray = ray
        self._stack.callback(self._stop)
        free = self._free_resources()
        cpus, gpus = free.get("CPU", 0), int(free.get("GPU", 0))
        self.workers = self.workers or 2 * gpus or max(int(cpus) // 4, sum(node["Alive"] for node in ray.nodes()))
        has_gpus = int(ray.cluster_resources().get("GPU", 0))
        if self.workers > _WORKERS_PER_CORE * cpus or (has_gpus and not gpus):
            raise F2FError(
                f"Asked for {self.workers} workers, but Ray has {cpus:g} free CPUs, which carry {_WORKERS_PER_CORE} "
                f"workers each, and {gpus} of its {has_gpus} GPUs free. Pass a smaller --workers, or free the cluster."
            )
        self._threads = max(int(cpus) // self.workers, 1)
        costs = self._costs if len(self._costs) == self.workers else [1] * self.workers
        self._gpu_shares = {seat: _share(len(lane)) for lane in balanced(costs, gpus) for seat in lane}
        for seat in range(self.workers):
            self._add_worker(seat, _share(math.ceil(self.workers / cpus)))

    def _free_resources(self) -> dict[str, float]:
        """What workers that have just been stopped held takes a moment to show as free."""
        total, deadline = self._ray.cluster_resources(), time.monotonic() + _SETTLE_SECONDS
        while (free := self._ray.available_resources()).get("CPU") != total.get("CPU") and time.monotonic() < deadline:
            time.sleep(0.05)
        return free

    def _here(self) -> Iterator[tuple[_Job, object]]:
        started, done = time.monotonic(), 0
        while self._queue and self._inline:
            job, done = self._queue.popleft(), done + 1
            yield job, _attempt(job.function, job.args)
            if (spent := time.monotonic() - started) > _TELLING_SECONDS:
                self.expect(spent / done * len(self._queue))

    def _on_workers(self) -> Iterator[tuple[_Job, object]]:
        last_up = time.monotonic()
        while self._queue or any(job for _, job in self._busy.values()):
            self.start()
            self._hand_out()
            if any(job for _, job in self._busy.values()):
                last_up = time.monotonic()
            elif time.monotonic() - last_up > _PATIENCE_SECONDS:
                raise F2FError(
                    f"None of {self.workers} workers came up in {_PATIENCE_SECONDS} s. "
                    f"Ray has {self._ray.available_resources()} free. Check the cluster and its memory."
                )
            finished, _ = self._ray.wait(list(self._busy), timeout=1)
            for result in finished:
                yield from self._collect(result)

    def _hand_out(self) -> None:
        for seat in list(self._idle):
            job = next((job for job in self._queue if job.seat in (None, seat)), None)
            if job:
                self._queue.remove(job)
                self._idle.remove(seat)
                self._busy[self._actors[seat].call.remote(job.function, job.args)] = seat, job

    def _collect(self, result: object) -> Iterator[tuple[_Job, object]]:
        seat, job = self._busy.pop(result)
        errors = self._ray.exceptions
        try:
            value = self._ray.get(result)
        except (errors.RayActorError, errors.OutOfMemoryError):
            self._ray.kill(self._actors[seat])
            self._add_worker(seat, 0)  # it reserves no CPU, so that it fits on a node that survived
            if job:
                job.deaths, job.seat = job.deaths + 1, None  # its seat's GPU may be gone for good
                if job.deaths < ATTEMPTS:
                    self._queue.appendleft(job)
                else:
                    yield job, WorkerDiedError(f"Its worker died {ATTEMPTS} times, from a crash or for want of memory.")
            return
        self._idle.append(seat)
        if job:
            yield job, value

    def _add_worker(self, seat: int, cpu_share: float) -> None:
        options = {"num_cpus": cpu_share, "num_gpus": self._gpu_shares.get(seat, 0), "scheduling_strategy": "SPREAD"}
        self._actors[seat] = self._ray.remote(**options)(_Worker).remote(self._threads, sys.path)
        self._busy[self._actors[seat].ready.remote()] = seat, None

    def _stop(self) -> None:
        for actor in self._actors.values():
            self._ray.kill(actor)


def balanced(costs: Sequence[float], count: int) -> list[list[int]]:
    """The costs' indices, dealt into `count` lanes of nearly equal total."""
    lanes: list[list[int]] = [[] for _ in range(count)]
    for index in range(len(costs)) if lanes else ():
        min(lanes, key=lambda lane: sum(costs[other] for other in lane)).append(index)
    return lanes


def _share(sharers: int) -> float:
    """Ray packs fractions of a device well only as 1/k, and counts in ten-thousandths."""
    return 10_000 // sharers / 10_000
