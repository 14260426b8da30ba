"""The detector that fine-tuning starts from."""

from collections.abc import Sequence
from pathlib import Path

from f2f.core import hardware
from f2f.core.instances import class_key
from f2f.pipeline.detectors.mask_rcnn.network import Architecture, build
from f2f.pipeline.detectors.mask_rcnn.weights import Weights, load_weights

UNTRAINED = {"small": 32, "medium": 128}
"""The narrow networks that can be trained from nothing, with the channels of their pyramids."""
_BY_CLASS = ("box_predictor.cls_score", "box_predictor.bbox_pred", "mask_predictor.mask_fcn_logits")


def starting_weights(detector: str | Path, classes: Sequence[str], seed: int) -> Weights:
    """Weights for `classes`: a narrow untrained network, or a trained one with the rows of the classes it knows."""
    names = ("__background__", *classes)
    trained = None if detector in UNTRAINED else load_weights(detector)
    shape = trained.architecture.model_copy(update={"classes": names}) if trained else _narrow(names, str(detector))
    with hardware.seeded(seed):
        tensors = build(shape).state_dict()
    if not trained:
        for name, value in tensors.items():
            if name.endswith("bn2.weight"):  # each residual block starts as the identity
                value.zero_()
        return Weights(shape, tensors)
    known = [class_key(name) for name in trained.architecture.classes]
    for name, value in trained.tensors.items():
        if name.removeprefix("roi_heads.").startswith(_BY_CLASS):
            new, old = tensors[name].view(len(names), -1), value.view(len(known), -1)
            for label in (label for label, class_name in enumerate(names) if class_name in known):
                new[label] = old[known.index(names[label])]
        else:
            tensors[name].copy_(value)
    return Weights(shape, tensors, trained.assumed)


def _narrow(classes: tuple[str, ...], name: str) -> Architecture:
    return Architecture(
        classes=classes,
        bottleneck=False,
        stem=16,
        widths=(24, 32, 48, 64),
        depths=(1, 1, 1, 1),
        channels=UNTRAINED[name],
        box_width=128,
        mask_widths=(32, 32),
        anchor_sizes=(16, 32, 64, 128, 256),
        proposals=100,
        detections=30,
    )
