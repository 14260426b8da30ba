"""A method's forecasts in the form that Cityscapes' test server and official scorer take."""

import io
import zipfile
from pathlib import Path

from PIL import Image

from f2f.core.files import Folder, replacing
from f2f.core.instances import class_key
from f2f.evaluation.methods import METHODS
from f2f.evaluation.worker import EvaluationConfig, samples
from f2f.labels.cityscapes import CLASSES
from f2f.labels.targets import FrameSequence

LABEL_IDS = {name: id_ for id_, name in CLASSES.items()}


def export_frame(config: EvaluationConfig, sequence: FrameSequence, results: str) -> None:
    """The text file is written last, so a frame that has one is whole."""
    ((_, _, by_horizon),), files, name = samples(sequence, config.horizons), Folder(results), sequence.source.path.stem
    found, lines = METHODS[config.methods[0]].forecast(config.model_cache(), *by_horizon.values()), []
    for number, item in enumerate(found):
        if label_id := LABEL_IDS.get(class_key(item.name)):
            Image.fromarray(item.mask.full(found.size)).save(picture := io.BytesIO(), "PNG")
            files.write(f"masks/{name}_{number}.png", picture.getvalue())
            lines.append(f"masks/{name}_{number}.png {label_id} {item.score!r}\n")
    files.write(f"{name}.txt", "".join(lines).encode())


def write_archive(results: Folder, path: Path) -> None:
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key in sorted(key for key in results.walk() if key.endswith((".txt", ".png"))):
            archive.write(results.path / key, key)
