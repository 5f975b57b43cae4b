import numpy as np
import pytest

import avdemo
from avdemo.features import speech_embeddings
from avdemo.features.base import concatenate_features
from avdemo.features.speech_embeddings import SpeechEmbeddingExtractor, embed_waveform
from avdemo.models import lip_sync
from avdemo.models.lip_sync import MOUTH_CROP_SIZE, LipSyncModel
from tests.scenes import EXAMPLES


@pytest.fixture
def model(runtime):
    return runtime.load_model(LipSyncModel)


def test_chunks_equal_one_pass_on_the_source_clock(model, isolated_runtime, monkeypatch):
    monkeypatch.setattr(speech_embeddings, "CHUNK_FRAMES", 40)
    clip = avdemo.load(EXAMPLES / "talker.mp4", start=0.4, end=4.8)
    speech = concatenate_features(
        list(isolated_runtime.features.iter_chunks(SpeechEmbeddingExtractor(model), clip))
    )
    assert speech.frame_indices.tolist() == list(range(10, 120))
    assert speech.embeddings == pytest.approx(embed_waveform(model, clip.sound()).embeddings, abs=5e-3)


def test_speech_embeddings_do_not_depend_on_gain(model):
    samples = avdemo.load(EXAMPLES / "talker.mp4").sound(start=1, end=3)
    assert (model.embed_speech(samples) * model.embed_speech(4 * samples)).sum(1).min() > 0.99


def test_batches_of_mouths_equal_one_pass(model, monkeypatch):
    crops = np.random.default_rng(0).integers(0, 256, (30, MOUTH_CROP_SIZE, MOUTH_CROP_SIZE), np.uint8)
    expected = model.embed_mouths(crops)
    monkeypatch.setattr(lip_sync, "INFERENCE_BATCH_FRAMES", 7)
    assert model.embed_mouths(crops) == pytest.approx(expected, abs=1e-4)
