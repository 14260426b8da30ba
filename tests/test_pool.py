"""When a pool that was given no number of workers starts Ray."""

import os
import time

import pytest

from f2f.core import hardware, pool


def pids(count, workers=None):
    def job():
        time.sleep(0.02)
        return os.getpid()

    with pool.Pool(workers) as jobs:
        for key in range(count):
            jobs.submit(key, job)
        return [pid for _, pid in jobs.results()]


def test_a_small_job_stays_in_the_calling_process():
    assert pids(5) == [os.getpid()] * 5


@pytest.mark.skipif(hardware.device().type == "cuda", reason="a GPU is shared by all the trainers")
@pytest.mark.parametrize(("cores", "asked", "workers"), [(1, None, 1), (1, 4, 4), (2, None, 4)])
def test_trainers_take_turns_on_a_single_core(monkeypatch, cores, asked, workers):
    monkeypatch.setattr(hardware, "cores", lambda: cores)
    monkeypatch.setattr(pool, "ray_is_running", lambda: False)
    assert pool.Pool(asked, costs=[4, 3, 2, 1]).workers == workers


def test_one_worker_stays_there_however_long_the_job(monkeypatch):
    monkeypatch.setattr(pool, "_TELLING_SECONDS", 0)
    monkeypatch.setattr(pool, "_START_SECONDS", 0)
    assert pids(5, workers=1) == [os.getpid()] * 5


@pytest.mark.slow
@pytest.mark.skipif(hardware.cores() < 2, reason="needs two cores")
def test_a_long_job_moves_to_ray_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(pool, "_TELLING_SECONDS", 0)
    monkeypatch.setattr(pool, "_START_SECONDS", 0.01)
    first, *rest = pids(30)
    assert (first, len(rest), os.getpid() in rest) == (os.getpid(), 29, False)
