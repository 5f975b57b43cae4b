"""Match on a real talking face, with the shipped face detector and lip-sync model."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from avdemo.media.retiming import OffsetSegment
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.lip_sync import LipSyncModel
from avdemo.tasks.matching import evaluate_talkers, train_lip_sync
from avdemo.tasks.matching.evaluate import evaluate_matching
from avdemo.tasks.matching.synthetic_offsets import delay_waveform
from avdemo.training.report import Metric
from tests.media_factories import make_audio
from tests.scenes import EXAMPLES, MEDIA_SAMPLE_RATE

pytestmark = pytest.mark.slow

TALKER = EXAMPLES / "talker.mp4"


def load_with_audio(video_path, directory, waveform):
    avdemo.media.write_sound(directory / "audio.wav", waveform, SAMPLE_RATE)
    return avdemo.load(video_path, directory / "audio.wav")


@pytest.fixture(scope="module")
def original(runtime):
    return avdemo.check_match(avdemo.load(TALKER), runtime=runtime)


@pytest.mark.parametrize("offset", [-0.22, 2.3])
def test_synthetic_offset_is_found_within_a_frame(original, runtime, tmp_path, offset):
    waveform = original.clip.sound(SAMPLE_RATE)
    clip = load_with_audio(TALKER, tmp_path, delay_waveform(waveform, offset, len(waveform)))
    result = avdemo.check_match(clip, runtime=runtime)
    assert result.cue == "lips"
    assert result.likeliest_offset - original.offset == pytest.approx(offset, abs=0.04)


def test_dubbed_face_is_told_from_its_own_words(real_runtime, tmp_path):
    clip = avdemo.load(EXAMPLES / "late.mp4")
    own = avdemo.check_match(clip, runtime=real_runtime)
    reordered_speech = np.concatenate(np.array_split(clip.sound(SAMPLE_RATE), 14)[::-1])
    dubbed = avdemo.check_match(load_with_audio(clip.path, tmp_path, reordered_speech), runtime=real_runtime)
    assert own.describe_voice() == "The lips follow the speech."
    assert own.headline == "It belongs"
    assert dubbed.is_dubbed
    assert dubbed.offset is None
    assert dubbed.probability < 0.5


def test_varying_offset_is_saved_and_undone(original, tmp_path):
    end = original.clip.end
    segments = OffsetSegment(0, 3, 0.2, 0.2), OffsetSegment(3, end, 0.6, 0.6)
    replace(original, segments=segments, drift=0.0).save(tmp_path)
    corrected = avdemo.load(tmp_path / "corrected.mp4")
    for start, offset in (1, 0.2), (3.5, 0.6):
        expected = original.clip.sound(SAMPLE_RATE, start + offset, start + offset + 1)
        assert np.corrcoef(corrected.sound(SAMPLE_RATE, start, start + 1), expected)[0, 1] > 0.9
    summary = json.loads((tmp_path / "result.json").read_text())
    assert summary["settings"]["corrected_by"] == [segment._asdict() for segment in segments]


def test_talker_sections_are_evaluated_without_clips(runtime, tmp_path, monkeypatch):
    (tmp_path / "talkers").mkdir()
    row = json.dumps({"file": str(TALKER), "speaker": "first", "split": "val"})
    (tmp_path / "talkers" / "manifest.jsonl").write_text(f"{row}\n{row}")
    monkeypatch.setattr(evaluate_talkers, "DRIFT_TRIALS", {"in sync": (0.0, 0.0)})
    report = evaluate_matching(tmp_path, "val", sections="lip_offsets, drift", runtime=runtime)
    assert report.get_result("lip_offsets", Metric.accuracy, subset="clips of 5 s or more").value == 1
    assert report.get_result("drift", Metric.max_absolute_error_seconds, subset="10 s, in sync").value < 0.04
    with pytest.raises(avdemo.InputError, match=r"sections must be .* got 'lips'"):
        evaluate_matching(tmp_path, "val", sections="lips", runtime=runtime)


def test_trained_weights_are_used_by_match(runtime, tmp_path, monkeypatch, caplog):
    videos = tmp_path / "videos"
    videos.mkdir()
    for index in range(4):
        shutil.copy(TALKER, videos / f"{index}.mp4")
    monkeypatch.setattr(train_lip_sync, "MAX_TAKE_SECONDS", 3)
    monkeypatch.setattr(train_lip_sync, "BACKGROUND_DIRECTORY", EXAMPLES.parent / "sounds" / "played")
    monkeypatch.setattr(train_lip_sync, "MAX_BACKGROUND_SECONDS", 0.2)
    monkeypatch.setattr(train_lip_sync, "MIN_BACKGROUND_SECONDS", 0.1)
    make_audio(videos / "speech.wav", np.zeros(MEDIA_SAMPLE_RATE, "f4"))
    assert main(["train", "lip-sync", str(videos), "-o", str(tmp_path), "--steps", "2"], runtime=runtime) == 0
    assert "speech.wav" in caplog.text
    result = avdemo.check_match(avdemo.load(TALKER, end=1), lip_sync=tmp_path, runtime=runtime)
    assert result.made_with["lip_sync"] == runtime.load_model(LipSyncModel, tmp_path).digest
