import json

import numpy as np
import pytest

import avdemo
from avdemo.errors import InputError
from avdemo.features.audio_activity import predict_speech_probability
from avdemo.features.audio_windows import iter_audio_features
from avdemo.features.base import concatenate_features
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.sound_tagger import SoundTagger
from avdemo.training import sound_tagger
from avdemo.training.report import Metric
from avdemo.training.sound_evaluation import evaluate_sounds, score_recording
from tests.fakes import synthesize_concept
from tests.media_factories import make_audio, synthesize_tone

pytestmark = pytest.mark.slow

# The default weights know none of these frequencies. The last label is of no class.
FREQUENCIES = {"dog": 3100, "sheep": 4500, "zipper": 6500}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sounds")
    rows = []
    for index, split in enumerate(["train"] * 4 + ["val"] + ["test"] * 3):
        for label, frequency in FREQUENCIES.items():
            make_audio(
                directory / f"{label}{index}.wav",
                synthesize_tone(2.5, frequency + index, SAMPLE_RATE),
                SAMPLE_RATE,
            )
            rows.append({"file": f"{label}{index}.wav", "label": label, "split": split})
    (directory / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return directory


@pytest.fixture(scope="module")
def weights_path(runtime, data_directory, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sound_tagger, "MIXTURES_PER_SHARD", 16)
        output_directory = tmp_path_factory.mktemp("weights")
        return sound_tagger.train_sound_tagger([data_directory], output_directory, runtime=runtime)


def test_simultaneous_sounds_are_both_probable(runtime, weights_path, tmp_path):
    waveform = sum(synthesize_tone(3, FREQUENCIES[label], level=0.3) for label in ("dog", "sheep"))
    tagger = runtime.load_sound_model(weights_path)
    assert tagger.class_names == ["dog", "sheep or goat"]
    assert score_recording(runtime, tagger, make_audio(tmp_path / "both.wav", waveform)).mean.min() > 0.6


def test_report_scores_known_mixed_and_unknown_sounds(runtime, data_directory, weights_path):
    report = evaluate_sounds(data_directory, projection=weights_path, runtime=runtime)
    accuracy = report.get_result("ranking", Metric.accuracy, "sound-tagger", "clean")
    assert (accuracy.value, accuracy.sample_size, accuracy.baseline.value) == (1, 6, 0.5)
    assert report.get_result("ranking", Metric.accuracy, "sound-projection", "clean").value == 0
    assert report.get_result("detection", Metric.recall, "sound-tagger", "mixed").value == 1
    unknown = report.get_result("detection", Metric.false_positive_rate, "sound-tagger", "unknown")
    assert (unknown.value, unknown.sample_size) == (0, 3)


def test_threshold_is_fitted_to_unknown_sounds(runtime, data_directory, weights_path, monkeypatch):
    monkeypatch.setattr(sound_tagger, "MIN_UNKNOWN_COUNT", 1)
    tagger = SoundTagger.from_file(weights_path, runtime.encoders)
    unknown_path = data_directory / "dog4.wav"
    recording = sound_tagger.SoundRecording(unknown_path, "hum", "", "val", "", 1)
    sound_tagger.fit_unknown_threshold(tagger, [recording], runtime)
    expected = score_recording(runtime, tagger, unknown_path).peak.max()
    assert tagger.config.min_class_probability == pytest.approx(expected, abs=1e-3)


def test_split_without_known_sounds_is_named(runtime, tmp_path):
    with pytest.raises(InputError, match="no 'val' row"):
        evaluate_sounds(tmp_path, "val", runtime=runtime)


def test_source_selects_the_type_of_sound_model(runtime, fake_weights_directory, tmp_path):
    path = fake_weights_directory / SoundClassifier.get_file_name()
    (tmp_path / path.name).write_bytes(path.read_bytes())
    assert isinstance(runtime.load_sound_model(), SoundTagger)
    assert isinstance(runtime.load_sound_model(path), SoundClassifier)
    assert isinstance(runtime.load_sound_model(tmp_path), SoundClassifier)


@pytest.mark.parametrize("model_class", [SoundClassifier, SoundTagger])
def test_speech_probability_follows_the_speech(runtime, tmp_path, model_class):
    waveform = np.concatenate([synthesize_concept("dog", 4), synthesize_concept("speech", 4)])
    clip = avdemo.load(make_audio(tmp_path / "talk.wav", waveform))
    model = runtime.load_model(model_class)
    audio = concatenate_features(
        list(iter_audio_features(runtime.features, clip, model.config.context_seconds))
    )
    assert predict_speech_probability(audio, model, np.array([1.5, 6.5])) == pytest.approx([0, 1], abs=0.1)
