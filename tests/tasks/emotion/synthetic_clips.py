"""Clips whose emotion is known to the fake encoders, given the probes of `write_probe_weights`."""

import copy

import numpy as np
import torch

from avdemo.tasks.emotion.inputs import FeatureType
from avdemo.tasks.emotion.labels import LABELS, NEUTRAL_INDEX
from avdemo.tasks.emotion.model import EmotionModel
from tests.fakes import CONCEPTS, FakeAudioEncoder, draw_concepts, synthesize_concept
from tests.media_factories import make_video, synthesize_tone
from tests.scenes import MEDIA_SAMPLE_RATE

HAPPY_CONCEPT = "dog"
HAPPY_FREQUENCY = 3100  # Hz, added to the tone of speech
FPS = 4


def draw_frame(is_happy):
    return draw_concepts(HAPPY_CONCEPT if is_happy else None)


def synthesize_voice(is_happy, seconds=1):
    voice = synthesize_concept("speech", seconds, MEDIA_SAMPLE_RATE)
    return voice + synthesize_tone(seconds, HAPPY_FREQUENCY, MEDIA_SAMPLE_RATE, 0.15) if is_happy else voice


def write_emotion_video(path, seconds, happy_seconds=(), has_audio=True):
    """Write a video that is neutral in both modalities, except in the seconds listed in `happy_seconds`."""
    flags = [second in happy_seconds for second in range(seconds)]
    frames = [draw_frame(is_happy) for is_happy in flags for _ in range(FPS)]
    waveform = np.concatenate([synthesize_voice(is_happy) for is_happy in flags]) if has_audio else None
    path.parent.mkdir(parents=True, exist_ok=True)
    return make_video(path, frames, FPS, waveform)


def write_probe_weights(runtime, directory):
    """Write the shipped networks, with probes that map the clips above to happiness and neutral."""
    model = copy.deepcopy(runtime.load_model(EmotionModel))
    targets = torch.eye(len(LABELS))
    direction = targets[LABELS.index("happiness")] - targets[NEUTRAL_INDEX]
    for feature_type, dimension, happy_value in (
        (FeatureType.scene, list(CONCEPTS).index(HAPPY_CONCEPT), 0.33),
        (FeatureType.voice, HAPPY_FREQUENCY // FakeAudioEncoder.BAND_HZ, 0.45),
    ):
        probe = model.get_probe(feature_type)
        probe.bias.copy_(targets[NEUTRAL_INDEX])
        probe.weights[dimension] = direction / happy_value
    for feature_type in {FeatureType.face, FeatureType.motion, FeatureType.words} & set(model.probes):
        probe = model.get_probe(feature_type)
        probe.weights.zero_()
        probe.bias.fill_(1 / len(LABELS))
    return model.save(directory / model.get_file_name(), runtime.encoders)
