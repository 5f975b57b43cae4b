"""released_weights/ has the files of the architecture that trims one region."""

from pathlib import Path

import pytest
import torch

import avdemo
from avdemo.tasks.grounding.model import MODEL_CLASSES, GroundingBatch, Method
from tests.scenes import MEDLEY

RELEASED_WEIGHTS = Path(__file__).with_name("released_weights")
# The first two spans for the batch below, by the code of that release.
RELEASED_SPANS = {
    Method.eatr: [0.78808, 0.14049, 0.09415, 0.08666],
    Method.moment_detr: [0.04194, 0.08414, 0.35774, 0.08575],
}


@pytest.mark.parametrize("method", MODEL_CLASSES)
def test_released_weights_give_their_earlier_spans(real_runtime, method):
    features = torch.arange(480.0).sin().view(1, 48, 10)
    tokens = torch.arange(3 * 384.0).cos().view(1, 3, 384)
    batch = GroundingBatch(features, features[..., 0], tokens, tokens.any(-1), torch.zeros(1, 10, 2))
    spans = real_runtime.load_model(MODEL_CLASSES[method], RELEASED_WEIGHTS)(batch).spans
    assert spans[-1, 0, :2].flatten().tolist() == pytest.approx(RELEASED_SPANS[method], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", MODEL_CLASSES)
def test_released_weights_search_a_video(real_runtime, method):
    options = {"senses": "picture", "method": method, "weights": RELEASED_WEIGHTS}
    result = avdemo.find_moments(avdemo.load(MEDLEY), "a dog", **options, runtime=real_runtime)
    assert any(moment.start < 9 < moment.end for moment in result.moments)
