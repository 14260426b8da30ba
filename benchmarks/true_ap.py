"""AP against true labels, from uncompressed and from stored features. Takes the folder of a finished `f2f demo`."""

import tempfile
from pathlib import Path

import torch
import typer
from common import cityscapes_ap, report

import f2f
from f2f.labels.cityscapes import find_gt_fine
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn.backbone import ResNetFPN
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead
from f2f.pipeline.sources.cityscapes import ANNOTATED
from f2f.pipeline.sources.stills import read_image


def main(demo: Path) -> None:
    matches = {"uncompressed": [], "stored": []}
    with tempfile.TemporaryDirectory() as folder:
        f2f.extract(demo / "world", folder, like=demo / "store.zarr", split="val", workers=1)
        store = f2f.FeatureStore.open(folder)
        weights = stored_detector(store.header).weights
        backbone, head = ResNetFPN(weights, torch.float32), MaskRCNNHead(weights)
        for clip, (image, labels) in zip(store.clips, find_gt_fine(demo / "world").images("val"), strict=True):
            frame = read_image(image)
            stored = {level: store.read(clip, ANNOTATED, level)[None] for level in store.manifest.pyramid.levels}
            for name, pyramid in zip(matches, (backbone(frame), stored)):
                matches[name].append((labels.read(), head(pyramid, frame.shape[:2])))
        ratio = f2f.store.info(folder).ratio
    figures = {f"{name}_{key}": cityscapes_ap(found)[key] for name, found in matches.items() for key in ("ap50", "ap")}
    report(frames=len(store.clips), times_smaller_than_float32=ratio, **figures)


if __name__ == "__main__":
    typer.run(main)
