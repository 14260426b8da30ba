"""For a Python with detectron2: its Cityscapes Mask R-CNN with random weights, and what it finds in a picture."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.modeling import build_model

folder = Path(sys.argv[1])
config = model_zoo.get_config("Cityscapes/mask_rcnn_R_50_FPN.yaml")
config.MODEL.DEVICE = "cpu"
if custom := sys.argv[2] == "custom":
    config.MODEL.PIXEL_MEAN, config.MODEL.PIXEL_STD = [90.0, 100.0, 140.0], [0.8, 1.0, 1.3]
    config.MODEL.ANCHOR_GENERATOR.SIZES = [[size, 1.4 * size] for size in (16, 32, 64, 128, 256)]
    config.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS = [[0.33, 3.0]]
torch.manual_seed(0)
model = build_model(config).eval()
gains = {
    "stem.conv1.weight": 0.02,
    "conv3": 0.3,
    "cls_score": 1,
    "bbox_pred": 1,
    "anchor_deltas": 0.15,
    "predictor.weight": 3,
}
for name, value in model.state_dict().items():
    if value.ndim > 1:
        value.normal_(0, next((gain for key, gain in gains.items() if key in name), 1.2) / value[0].numel() ** 0.5)
    elif name.endswith(("norm.weight", "running_var")):
        value.uniform_(0.5, 1.2)
    else:
        value.normal_(0, 0.1)
arrays = {name: value.numpy() for name, value in model.state_dict().items()}
if custom:  # as detectron2 saved them up to its version 0.3
    arrays |= {name: value.numpy() for name, value in model.named_buffers()}
(folder / "model_final.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "a test"}, protocol=2))

inputs = [{"image": torch.from_numpy(np.load(folder / "frame.npy")[..., ::-1].copy()).permute(2, 0, 1)}]
with torch.no_grad():
    features, found = model.backbone(model.preprocess_image(inputs).tensor), model(inputs)[0]["instances"]
fields = {
    "masks": found.pred_masks,
    "boxes": found.pred_boxes.tensor,
    "scores": found.scores,
    "classes": found.pred_classes,
}
np.savez(folder / "expected.npz", **{name: value.numpy() for name, value in (features | fields).items()})
