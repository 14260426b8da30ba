"""Cityscapes AP at 1024x2048, from label files and masks in memory, against cityscapesscripts from its own files."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import ROOT, cityscapes_ap, report
from PIL import Image

from f2f.core.instances import Instance, Instances
from f2f.labels.cityscapes import IdMap
from f2f.synthetic.render import render
from f2f.synthetic.world import make_street

sys.path.append(str(ROOT / "tests"))
from official import official_scores, write_predictions

SIZE, FRAMES, PREDICTIONS = (1024, 2048), 10, 50

with tempfile.TemporaryDirectory() as folder:
    random, frames = np.random.default_rng(0), {}
    for number in range(FRAMES):
        name = f"town_000000_{number:06d}"
        path = Path(folder, f"{name}_gtFine_instanceIds.png")
        Image.fromarray(render(make_street(random, 7), 1, SIZE)[1]).save(path)
        objects = IdMap(path).read().objects
        near = (objects[index] for index in random.integers(len(objects), size=PREDICTIONS))
        moved = ((kind, mask.moved(*random.normal(0, 8, 2)).within(SIZE)) for kind, mask in near)
        frames[path] = Instances.of(SIZE, (Instance.around(1, kind, random.random(), mask) for kind, mask in moved))
        write_predictions(Path(folder, "results"), name, frames[path])
    official_scores(Path(folder, "results"), list(frames)[:1])  # its imports
    started = time.perf_counter()
    theirs = official_scores(Path(folder, "results"), frames)
    middle = time.perf_counter()
    ours = cityscapes_ap((IdMap(path).read(), found) for path, found in frames.items())
    ended = time.perf_counter()
report(
    official_ms_a_frame=1000 * (middle - started) / FRAMES,
    f2f_ms_a_frame=1000 * (ended - middle) / FRAMES,
    times_faster=(middle - started) / (ended - middle),
    difference_in_ap=f"{abs(ours['ap'] - theirs['ap']):.0e} of {theirs['ap']:.1f}",
)
