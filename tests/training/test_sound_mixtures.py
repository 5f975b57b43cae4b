from pathlib import Path

import numpy as np
import pytest

from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES
from avdemo.training.sound_dataset import SoundRecording
from avdemo.training.sound_mixtures import IGNORED, MixtureSampler
from tests.media_factories import synthesize_tone

# An octave apart, so that no change of speed confuses two of them.
FREQUENCIES = {"dog": 300, "violin": 600, "piano": 1200, "flute": 2400, "": 4800}
CLASS_NAMES = ["band", "dog", "flute", "piano", "violin"]


def sample_mixtures(frequencies, class_names, count):
    recordings = [SoundRecording(Path(name), name, name, "train", "", 1) for name in frequencies]
    waveforms = [synthesize_tone(3, frequency, SAMPLE_RATE) for frequency in frequencies.values()]
    sampler = MixtureSampler(recordings, waveforms, class_names)
    rng = np.random.default_rng(0)
    return [sampler.sample_mixture(rng) for _ in range(count)]


@pytest.fixture(scope="module")
def windows():
    return [
        (
            mixture.waveform[round(start * SAMPLE_RATE) :][:WINDOW_SAMPLES],
            dict(zip(CLASS_NAMES, target, strict=True)),
        )
        for mixture in sample_mixtures(FREQUENCIES, CLASS_NAMES, 40)
        for start, target in zip(mixture.window_starts, mixture.targets, strict=True)
    ]


def measure_tone_prominence(waveform, frequency):
    """Return the ratio of the largest to the median amplitude around `frequency`."""
    amplitudes = np.abs(np.fft.rfft(waveform * np.hanning(len(waveform))))
    band = amplitudes[np.abs(np.fft.rfftfreq(len(waveform), 1 / SAMPLE_RATE) / frequency - 1) < 0.2]
    return band.max() / (np.median(band) + 1e-3 * amplitudes.max() + 1e-12)


def test_targets_say_which_tones_a_window_contains(windows):
    is_correct = [
        (measure_tone_prominence(waveform, FREQUENCIES[name]) > 8) == target[name]
        for waveform, target in windows
        for name in CLASS_NAMES[1:]
        if target[name] != IGNORED
    ]
    assert np.mean(is_correct) > 0.9


def test_three_instruments_are_a_band_and_keep_their_names(windows):
    targets = [target for _, target in windows if target["band"] == 1]
    assert targets
    assert all(target["flute"] == target["piano"] == target["violin"] == 1 for target in targets)


def test_background_music_is_no_negative_example_of_an_instrument():
    mixtures = sample_mixtures({"background music": 300, "dog": 600}, ["background music", "dog", "piano"], 8)
    targets = np.concatenate([mixture.targets for mixture in mixtures])
    assert set(targets[targets[:, 0] == 1, 2]) == {IGNORED}
