"""What every package shares: windows, the resume log, weight files and instances as JSON."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from support import flip_bit

import f2f
from f2f.core.instances import Instance, Instances, Mask
from f2f.core.resume import resume_log
from f2f.core.weight_files import WeightFile
from f2f.core.windows import FrameRange, Windows


@pytest.mark.parametrize("seed", range(10))
def test_windows_are_those_of_a_plain_loop(seed):
    random = np.random.default_rng(seed)
    ranges = [FrameRange(f"clip {n}", *sorted(random.integers(12, size=2).tolist())) for n in range(6)]
    length = int(random.integers(1, 6))
    starts = [(own, start) for own in ranges for start in range(own.start, own.stop - length + 1)]
    windows = Windows(ranges, length)
    assert list(windows) == [(own.clip, start, start + length) for own, start in starts]
    assert [windows.onwards(index).stop for index in range(len(windows))] == [own.stop for own, _ in starts]
    with pytest.raises(IndexError):
        windows[len(windows)]


def test_a_resume_log_never_gives_a_damaged_piece_and_can_always_be_added_to(tmp_path):
    path, pieces = tmp_path / "log", {"a": b"first", "b": b"", "c": b"third"}
    with resume_log(path) as log:
        for key, value in pieces.items():
            log[key] = value
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with resume_log(path) as log:
                missing = [key for key in pieces if key not in log]
                for key in missing:
                    log[key] = pieces[key]
            with resume_log(path) as log:
                assert missing
                assert {key: log[key] for key in pieces} == pieces
    with resume_log(path) as log:
        log.keep_only(["c"])
    with resume_log(path) as log:
        assert [key in log for key in pieces] == [False, False, True]


def test_a_weight_file_is_plain_safetensors_and_notices_a_flipped_bit(tmp_path):
    tied, path = torch.arange(400.0).view(2, 2, 10, 10).to(memory_format=torch.channels_last), tmp_path / "w"
    tensors = {"a": tied, "b": tied, "count": torch.tensor(3), "half": torch.ones(2, dtype=torch.bfloat16)}
    WeightFile(tensors, {"step": 1}, {"kind": "test"}).write(path)
    torch.testing.assert_close(safetensors.torch.load_file(path), tensors, check_stride=False)
    assert (WeightFile.read(path).note, WeightFile.read(path).metadata["kind"]) == ({"step": 1}, "test")
    flip_bit(path)
    with pytest.raises(f2f.DamagedError, match="w fails the checksum"):
        WeightFile.read(path, needs_checksum=False)


@pytest.mark.parametrize("seed", range(5))
def test_instances_come_back_from_json_whole(seed):
    random = np.random.default_rng(seed)
    masks = [
        Mask(*random.integers(20, size=2).tolist(), random.random(random.integers(13, size=2)) < 0.5) for _ in "abc"
    ]
    found = Instances((40, 50), tuple(Instance(2, "é", 0.3, (1.5, 2, 3, 4), mask, 0.6, (1, -2), 7) for mask in masks))
    again = Instances.from_json(json.loads(json.dumps(found.to_json())))
    assert np.array_equal(again.masks, found.masks)
    assert [vars(item) | {"mask": item.mask.window} for item in again] == [
        vars(item) | {"mask": item.mask.window} for item in found
    ]
