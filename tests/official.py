"""cityscapesscripts as an oracle, patched for NumPy 2 and kept from caching inside its own package."""

from unittest import mock

import numpy as np
from PIL import Image

LABEL_IDS = {"person": 24, "rider": 25, "car": 26, "truck": 27, "bus": 28, "train": 31, "motorcycle": 32, "bicycle": 33}


def write_predictions(folder, name, found):
    folder.mkdir(exist_ok=True)
    for number, item in enumerate(found):
        Image.fromarray(item.mask.full(found.size)).save(folder / f"{name}_{number}.png")
    lines = [f"{name}_{number}.png {LABEL_IDS[item.name]} {item.score!r}\n" for number, item in enumerate(found)]
    (folder / f"{name}.txt").write_text("".join(lines))


def official_scores(results, label_files):
    """From 0 to 100: `ap`, `ap50`, and both for each class that has true objects."""
    from cityscapesscripts.evaluation import evalInstanceLevelSemanticLabeling as scorer

    args, files = scorer.args, [str(path) for path in label_files]
    args.predictionPath, args.predictionWalk, args.quiet = str(results), None, True
    scorer.setInstanceLabels(args)
    with mock.patch.object(np, "in1d", np.isin, create=True):
        truth = scorer.instances2dict(files, False)
        matches = scorer.matchGtWithPreds([scorer.getPrediction(path, args) for path in files], files, truth, args)
    averages = scorer.computeAverages(scorer.evaluateMatches(matches, args), args)
    classes = {
        name: {"ap": 100 * own["ap"], "ap50": 100 * own["ap50%"]}
        for name, own in averages["classes"].items()
        if not np.isnan(own["ap"])
    }
    return {"ap": 100 * averages["allAp"], "ap50": 100 * averages["allAp50%"], "classes": classes}
