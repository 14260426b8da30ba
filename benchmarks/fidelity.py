"""A store's size, and how well masks from it agree with stock torchvision's, on clips it was not calibrated on."""

import tempfile
from pathlib import Path

import torch
import typer
from common import f2f_command, frames_of, report, stock_input, stock_model

import f2f
from f2f.core.instances import Instance, Instances, Mask
from f2f.pipeline.calibration.agreement import LIGHT_HEAD, Outcome, sure_objects
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.mask_rcnn.head import MaskRCNNHead


@torch.no_grad()
def main(calibrated_store: Path, videos: Path, detector: Path, quality: str = "standard", every: int = 1) -> None:
    """`every` compares only every Nth stored frame."""
    limits = {f"rpn_{when}_nms_top_n_test": LIGHT_HEAD.candidates for when in ("pre", "post")}
    stock = stock_model(
        detector, box_score_thresh=LIGHT_HEAD.min_score, box_detections_per_img=LIGHT_HEAD.detections, **limits
    )
    with tempfile.TemporaryDirectory() as folder:
        f2f_command("extract", videos, "--store", folder, "--like", calibrated_store, "--quality", quality)
        store, about, figures, pairs = f2f.FeatureStore.open(folder), f2f.store.info(folder), {}, []
        head = MaskRCNNHead(stored_detector(store.header).weights, limits=LIGHT_HEAD)
        for clip in store.clips:
            first = len(pairs)
            for index, frame in frames_of(videos / f"{clip}.mp4", every * store.frames(clip)[1]):
                (found,) = stock(stock_input(stock, frame))
                masks, labels = (found["masks"][:, 0] > 0.5).cpu().numpy(), found["labels"].tolist()
                objects = (
                    Instance.around(label, head.classes[label], float(score), Mask.from_full(mask))
                    for label, score, mask in zip(labels, found["scores"], masks)
                )
                pyramid = {level: store.read(clip, index, level)[None] for level in store.manifest.pyramid.levels}
                pairs.append((head(pyramid, frame.shape[:2]), Instances.of(frame.shape[:2], objects)))
            ours, theirs = zip(*pairs[first:])
            if sure_objects(theirs):
                figures[clip] = f"{Outcome.of(ours, theirs).agreement}; recorded {store.record(clip).agreement}"
    pooled = Outcome.of(*zip(*pairs)).agreement
    report(**figures, all=pooled, megabytes=about.bytes / 1e6, times_smaller_than_float32=about.ratio)


if __name__ == "__main__":
    typer.run(main)
