"""A store's size, and how well masks from it agree with stock torchvision's, on clips it was not calibrated on."""

import tempfile
from pathlib import Path

import torch
import typer
from common import f2f_command, frames_of, report, stock_input, stock_model

import f2f
from f2f.pipeline.calibration.trial import LIGHT_HEAD
from f2f.pipeline.detector.head import Head
from f2f.pipeline.detector.instances import Instance, Instances, Mask
from f2f.pipeline.detector.scoring import Truth, average_precision, match
from f2f.pipeline.detector.weights import Weights
from f2f.storage.layout import LEVELS


@torch.no_grad()
def main(calibrated_store: Path, videos: Path, detector: Path, quality: str = "standard") -> None:
    limits = {f"rpn_{when}_nms_top_n_test": LIGHT_HEAD["proposals"] for when in ("pre", "post")}
    stock = stock_model(
        detector, box_score_thresh=LIGHT_HEAD["min_score"], box_detections_per_img=LIGHT_HEAD["detections"], **limits
    )
    with tempfile.TemporaryDirectory() as folder:
        f2f_command("extract", videos, "--store", folder, "--like", calibrated_store, "--quality", quality)
        store, about, matches = f2f.FeatureStore.open(folder), f2f.store.info(folder), []
        head = Head(Weights.of_store(store.header), limits=LIGHT_HEAD)
        for clip in store.clips:
            for index, frame in frames_of(videos / f"{clip}.mp4", store.frames(clip)[1]):
                (found,) = stock(stock_input(stock, frame))
                masks = (found["masks"][:, 0] > 0.5).cpu().numpy()
                objects = (
                    Instance(0, "", float(s), (0, 0, 0, 0), Mask.from_full(m)) for s, m in zip(found["scores"], masks)
                )
                truth = Truth.from_detections(Instances(frame.shape[:2], tuple(objects)))
                pyramid = {level: store.read(clip, index, level)[None] for level in LEVELS}
                matches.append(match(head(pyramid, frame.shape[:2]), truth))
    curve = average_precision(matches)
    report(
        frames=about.frames,
        objects=sum(frame.objects for frame in matches),
        megabytes=about.bytes / 1e6,
        times_smaller_than_float32=about.ratio,
        agreement_ap50=curve[0],
        agreement_ap=curve.mean(),
    )


if __name__ == "__main__":
    typer.run(main)
