"""Draws the docs' pictures from the demo world: pictures.py RUN TREE_CUT DENSE_MRF"""

import sys

import numpy as np
from common import ROOT
from PIL import Image

import f2f
from f2f.core.instances import Instance, Instances, regions
from f2f.inference.drawing import captioned, outlined, tinted
from f2f.synthetic.render import render
from f2f.synthetic.world import make_street

SIZE = (192, 384)
run, *heads = sys.argv[1:]
street = make_street(np.random.default_rng([1, 3]), 30 / 17)  # of the validation split
frames, ids = zip(*(render(street, frame / 17, SIZE) for frame in range(1, 20, 3)))
true = Instances.of(SIZE, (Instance.around(1, "", 1, mask) for id_, mask in regions(ids[-1]).items() if id_ > 1000))


def panel(frame: np.ndarray, found: Instances, caption: str, outline: bool = True) -> np.ndarray:
    return captioned(outlined(tinted(frame, found), true if outline else Instances(SIZE, ())), caption)


def real(forecaster: f2f.Forecaster, frame: np.ndarray) -> Instances:
    return forecaster.detect(forecaster.observe(frame))


def save(name: str, rows: list[list[np.ndarray]]) -> None:
    grid = np.vstack([np.hstack([np.pad(part, ((0, 0), (2, 2), (0, 0))) for part in row]) for row in rows])
    Image.fromarray(grid).quantize(128, dither=Image.Dither.NONE).save(ROOT / "docs" / name, optimize=True)


forecaster = f2f.Forecaster.load(run)
seen = panel(frames[3], Instances(SIZE, ()), "The last of the four frames seen", outline=False)
future = panel(
    frames[6],
    forecaster.predict(frames[:4])[-1],
    "The forecast, over the frame that came 0.5 s later; the truth in white",
)
save("forecast.png", [[seen, future]])
save(
    "heads.png",
    [
        [
            panel(frames[6], real(own, frames[6]), f"{kind} on a real frame; the truth in white"),
            panel(frames[6], own.predict(frames[2:6], steps=1)[0], f"{kind} on its forecast, made 0.18 s earlier"),
        ]
        for kind, own in zip(("tree-cut", "dense-mrf"), (f2f.Forecaster.load(run, head) for head in heads))
    ],
)
