"""The stage of training that follows the levels' and needs the detector's head: the object model, then the scores."""

import math
import time
from contextlib import suppress

from f2f.core.errors import F2FError
from f2f.core.records import to_json
from f2f.core.resume import resume_log
from f2f.core.weight_files import WeightFile
from f2f.inference import score_calibration
from f2f.inference.forecaster import Forecaster
from f2f.inference.objects import network, training
from f2f.inference.objects.examples import stretches
from f2f.inference.score_calibration import ScoreCalibration
from f2f.inference.score_fitting import fit_flow_gain, fit_scores, windows
from f2f.storage.store import FeatureStore
from f2f.trainer.run import Run
from f2f.trainer.split import usable_shots

_TRACKS = ".tracks"
_OBJECTS_SHARE = 0.4
_SCORES_SHARE, _MOST_SCORES_SECONDS = 0.15, 150
"""The shares are of a budget of minutes."""
_TRACKING_PART, _GAIN_PART = 0.75, 0.3
"""Of the object model's time, and of the scores'."""
_CANDIDATES = 200


def seconds_for(run: Run) -> float:
    """The most that it takes of a budget of minutes."""
    return sum(_seconds(run)) if run.finest.minutes and run.spec.predicts_flow else 0


def finish(run: Run, store: FeatureStore) -> float:
    """Unless it is up to date or a level is missing. Returns the seconds that it took."""
    if not run.spec.predicts_flow or not all(run.path(level).exists() for level in run.shape.levels):
        return 0
    with suppress(F2FError):
        if current := ScoreCalibration.fitted(run):
            _ = current.objects and network.ObjectModel.read(run, current.objects)
            return current.seconds
    started, (for_objects, for_scores), own = time.monotonic(), _seconds(run), run.finest
    forecaster, objects, flow_gain = Forecaster(run, stage="levels", candidates=_CANDIDATES), None, 1.0
    parts = stretches(usable_shots(store, sorted(run.record.clips)), own.seed)
    if run.has_object_model:
        with resume_log(run.files.path / _TRACKS) as log:
            examples = training.collect(forecaster, store, parts, log, started + _TRACKING_PART * for_objects)
        objects = training.trained(
            examples, run.record.settings.object_width, own.seed, own.steps, started + for_objects
        )
        WeightFile(objects.state_dict()).write(run.files.path / network.FILE)
    else:
        deadline = started + _GAIN_PART * for_scores
        flow_gain = fit_flow_gain(forecaster, windows(forecaster, store, parts, "Fitting the flow's gain", deadline))
    deadline = started + for_objects + 0.9 * for_scores
    fitted = fit_scores(
        forecaster, windows(forecaster, store, parts, "Calibrating the scores", deadline), flow_gain, objects
    )
    fitted = fitted.model_copy(update={"seconds": round(time.monotonic() - started, 1)})
    run.files.write(score_calibration.FILE, to_json(fitted.sealed()))
    (run.files.path / _TRACKS).unlink(missing_ok=True)
    return fitted.seconds


def _seconds(run: Run) -> tuple[float, float]:
    """For the object model, and for the scores."""
    if not (minutes := run.finest.minutes):
        return math.inf, math.inf
    return 60 * minutes * _OBJECTS_SHARE * run.has_object_model, min(60 * minutes * _SCORES_SHARE, _MOST_SCORES_SECONDS)
