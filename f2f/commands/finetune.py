"""`f2f finetune`: a detector for the classes of some labelled images."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from f2f.commands.options import InputSize, Seed, WeightsOut
from f2f.core.errors import F2FError
from f2f.core.files import PathLike, explained, file_sha256, local_path


@dataclass(frozen=True)
class FinetuneReport:
    detector: str
    classes: tuple[str, ...]
    images: int
    steps: int
    resumed_from_step: int

    def __str__(self) -> str:
        return f"The detector is in {self.detector}, after {self.steps} steps on {self.images} images."


def finetune(
    labelled: Annotated[PathLike, Argument(help="A COCO JSON file, or a folder in Cityscapes' layout.")],
    out: WeightsOut,
    *,
    detector: Annotated[
        str | Path,
        Option(metavar="coco|coco-v2|small|medium|FILE", help="Where to start; small and medium are untrained."),
    ] = "coco",
    images: Annotated[PathLike | None, Option(help="The folder of a COCO file's images. [default: its own]")] = None,
    input_size: InputSize = None,
    steps: Annotated[int, Option(help="Training steps.")] = 6000,
    seed: Seed = 0,
) -> FinetuneReport:
    """Train a Mask R-CNN on the classes of labelled images. Run again, it resumes.

    Example: f2f finetune cityscapes/ --out detector.safetensors
    """
    from f2f.core import options
    from f2f.core.weight_files import safetensors_path
    from f2f.finetuning.mask_rcnn import FROM_NOTHING, fit_detector, labelled_image, recipe_for
    from f2f.finetuning.start import UNTRAINED, starting_weights
    from f2f.labels.cityscapes import find_gt_fine
    from f2f.labels.coco import CocoLabels
    from f2f.labels.formats import open_labels, require_masks
    from f2f.pipeline.detectors.loading import announce
    from f2f.pipeline.detectors.mask_rcnn import MaskRCNNDetector
    from f2f.pipeline.detectors.mask_rcnn.sidecar import sidecar_path
    from f2f.pipeline.sources.discovery import tell
    from f2f.trainer.job import Job

    path, labels = safetensors_path(out), open_labels(labelled)
    if sidecar_path(path).exists() and not path.exists():
        raise F2FError(f"{sidecar_path(path)} would be read as describing the new detector. Pass another --out.")
    if isinstance(labels, CocoLabels):
        pairs = labels.images(local_path(images) if images else labels.path.parent)
    else:
        pairs = find_gt_fine(labels.path).images("train")
    require_masks(labels)
    tell({str(labels.path): " ".join(labels.remarks)} if labels.remarks else {})
    start = starting_weights(detector, labels.classes, seed)
    start = start if input_size is None else start.at_size(options.input_size(input_size))
    size = start.architecture.input_size
    job = Job(path, (start.digest, size), [(_content(image), file.identity()) for image, file in pairs], steps, seed)
    announce(MaskRCNNDetector(start), detector)

    recipe = FROM_NOTHING if detector in UNTRAINED else recipe_for(start)
    resumed = steps if job.finished() else fit_detector(job, start, recipe, partial(labelled_image, pairs, size))
    return FinetuneReport(str(path), start.architecture.classes, len(pairs), steps, resumed)


def _content(image: Path) -> bytes:
    with explained("read", image):
        return file_sha256(image)
