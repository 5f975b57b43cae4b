"""The two models of `split_events`, either or both of which a `weights` argument may replace."""

from avdemo.errors import InputError
from avdemo.models.shot_model import ShotDetector
from avdemo.models.uboco import EventEncoder
from avdemo.runtime import Runtime
from avdemo.weights import WeightsSource, find_weights_file, read_model_type


def load_event_models(runtime: Runtime, weights: WeightsSource) -> tuple[EventEncoder, ShotDetector]:
    """Return the models of `weights`, and the default for one that it lacks. It must have at least one."""
    if not _has_model(weights, ShotDetector.model_type):
        return runtime.load_model(EventEncoder, weights), runtime.load_shot_detector()
    encoder_weights = weights if _has_model(weights, EventEncoder.model_type) else None
    return runtime.load_model(EventEncoder, encoder_weights), runtime.load_model(ShotDetector, weights)


def _has_model(weights: WeightsSource, model_type: str) -> bool:
    try:
        return weights is not None and read_model_type(find_weights_file(model_type, weights)) == model_type
    except InputError:
        return False
