"""released_network.safetensors has the header and the full network of a format 1 file, without its probes."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import avdemo
from avdemo.runtime import Runtime
from avdemo.tasks.emotion.inputs import FeatureType, ProbeScores
from avdemo.tasks.emotion.model import EmotionConfig, EmotionModel
from tests.fakes import FakeSentenceEncoder
from tests.scenes import EXAMPLES

RELEASED_NETWORK = Path(__file__).with_name("released_network.safetensors")
# Of `build_video`, by the code that had three feature types.
RELEASED_PROBABILITIES = [0.20882, 0.1205, 0.19358, 0.15393, 0.12594, 0.05655, 0.14069]


def build_video():
    scores = torch.linspace(0, 50, 5 * 3 * 7).sin().view(5, 3, 7) / 4
    presence = torch.linspace(0.2, 1, 15).view(5, 3)
    # The released network ignores the columns of later feature types.
    return ProbeScores(scores.repeat(1, 2, 1), presence.repeat(1, 2), torch.ones(5))


@pytest.fixture(scope="module")
def released_path(tmp_path_factory):
    with safe_open(RELEASED_NETWORK, "pt") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    path = tmp_path_factory.mktemp("released") / "cten.safetensors"
    save_file(tensors | EmotionModel(EmotionConfig()).probes.state_dict(), path, metadata)
    assert json.loads(metadata["avdemo"])["format"] == 1
    return path


def test_a_released_network_gives_its_earlier_probabilities(real_runtime, released_path):
    network = real_runtime.load_model(EmotionModel, released_path).get_network()
    assert network.predict_probabilities(build_video()).tolist() == pytest.approx(
        RELEASED_PROBABILITIES, abs=1e-4
    )


def test_released_weights_keep_their_feature_extraction(real_runtime, released_path):
    config = real_runtime.load_model(EmotionModel, released_path).config
    assert config.face_crop_scale == 1.15
    assert config.min_image_interval_seconds == 0.5
    assert config.close_up_fraction is None
    assert config.audio_context_seconds is None


@pytest.mark.slow
def test_released_weights_read_people_and_skip_the_transcript(real_runtime, released_path, tmp_path):
    clip = avdemo.load(EXAMPLES / "talker.mp4", end=1)
    result = avdemo.read_emotion(clip, weights=released_path, runtime=real_runtime)
    assert result.senses == ("picture", "sound")
    assert result.confidence_threshold == 0.6
    assert [person.name for person in result.people] == ["person 1"]
    assert all(path.stat().st_size for path in result.save(tmp_path))
    with pytest.raises(avdemo.InputError, match="The weights have no speech; add picture to senses"):
        avdemo.read_emotion(clip, senses="speech", weights=released_path, runtime=real_runtime)


def test_only_weights_that_read_words_depend_on_the_sentence_encoder(real_runtime, released_path, tmp_path):
    other_runtime = Runtime(real_runtime.settings, sentence_encoder=FakeSentenceEncoder())
    config = other_runtime.load_model(EmotionModel, released_path).config
    path = EmotionModel(replace(config, feature_types=list(FeatureType))).save(
        tmp_path / "cten.safetensors", real_runtime.encoders
    )
    with pytest.raises(avdemo.InputError, match="sentence encoder"):
        other_runtime.load_model(EmotionModel, path)
