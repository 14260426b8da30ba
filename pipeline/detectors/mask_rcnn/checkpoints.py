"""Finding the weights in a checkpoint as a training script left it. Nothing that the file names is ever run."""

import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from typing import IO, Any

import torch
from torch import Tensor

from f2f.pipeline.detectors.mask_rcnn import detectron

_USUAL_KEYS = ("model", "state_dict", "model_state_dict", "model_state")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
"""What DistributedDataParallel and torch.compile put into the names, at any depth."""
_LANDMARK = "roi_heads.box_predictor.cls_score.bias"
_DEEPEST = 3


class _Inert:
    """Stands in for any object that is not a tensor or plain data, such as a script's arguments."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _InertMapping:
    """The same for a kind of dictionary, whose items PyTorch's reader puts only into a plain one."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_checkpoint(file: IO[bytes], zoo: bool) -> object:
    """With `zoo`, it may be a plain pickle of arrays, as detectron2's model zoo has them."""
    archive = zipfile.is_zipfile(file)
    file.seek(0)
    if zoo and not archive:
        return detectron.read_pickle(file)
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(file) if archive else ["argparse.Namespace"]
    file.seek(0)
    with torch.serialization.safe_globals(
        [(_InertMapping if "dict" in name.lower() else _Inert, name) for name in foreign]
    ):
        return torch.load(file, map_location="cpu", weights_only=True)


def state_dict(content: Any, depth: int = 0) -> dict[str, Tensor] | None:
    """The detector's tensors under their own names, wherever they are nested and whatever is put before them."""
    if not isinstance(content, Mapping) or depth > _DEEPEST:
        return None
    tensors = {_WRAPPERS.sub("", str(name)): value for name, value in content.items() if isinstance(value, Tensor)}
    if prefixes := [name.removesuffix(_LANDMARK) for name in tensors if name.endswith(_LANDMARK)]:
        prefix = min(prefixes, key=lambda own: ("ema" in own.lower(), len(own)))  # a moving average may lie beside it
        return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
    keys = sorted(content, key=lambda key: key not in _USUAL_KEYS)
    found = [own for key in keys if (own := state_dict(content[key], depth + 1))]
    return next((own for own in found if _LANDMARK in own), None) or next(iter([tensors] if tensors else found), None)
