"""The active speaker, with the shipped models. In twin-talkers.mp4, only the right face is in sync."""

import json
from dataclasses import replace

import numpy as np
import pytest

import avdemo
from avdemo.features.active_speaker import SpeakerTracker
from avdemo.media import write_sound
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import LipSyncModel
from avdemo.tasks.speakers.evaluate import evaluate_speakers
from avdemo.training.report import Metric
from tests.face_clips import EXAMPLES

TWINS_PATH = EXAMPLES / "twin-talkers.mp4"
SAMPLE_RATE = 48000


@pytest.fixture(scope="module")
def twins(runtime):
    return avdemo.track_speakers(avdemo.load(TWINS_PATH, end=4), runtime=runtime)


def track_with_audio(samples, directory, runtime):
    write_sound(directory / "audio.wav", samples, SAMPLE_RATE)
    return avdemo.track_speakers(avdemo.load(TWINS_PATH, directory / "audio.wav", end=4), runtime=runtime)


def test_only_the_face_in_sync_speaks(twins):
    left, right = twins.tracks
    assert left.speaking.mean() < 0.1
    assert right.speaking.mean() > 0.7
    assert "Speaking: person 2 for" in twins.describe()


def test_a_small_offset_is_tolerated(twins, tmp_path, runtime):
    result = track_with_audio(twins.clip.sound(SAMPLE_RATE, -0.12, 4), tmp_path, runtime)
    assert {turn.label for turn in result.turns} == {"person 2"}


def test_a_voice_over_has_no_speaker(tmp_path, runtime):
    samples = avdemo.load(EXAMPLES / "late.mp4").sound(SAMPLE_RATE, 7, 11)
    assert track_with_audio(samples, tmp_path, runtime).describe().endswith("Nobody in view is speaking.")


def test_silence_has_no_speaker(tmp_path, runtime):
    result = track_with_audio(np.zeros(4 * SAMPLE_RATE, np.float32), tmp_path, runtime)
    assert [track.speaking.max() for track in result.tracks] == [0, 0]


def test_reading_later_frames_skips_the_earlier_chunks(isolated_runtime):
    models = [
        isolated_runtime.load_model(model_class) for model_class in (FaceLandmarkDetector, LipSyncModel)
    ]
    clip = avdemo.load(TWINS_PATH, end=4.6)
    tracker = SpeakerTracker(isolated_runtime.features, clip, *models)
    assert [segment.face.frame_range for segment in tracker.read_segments(105, 110)] == [range(100, 115)] * 2
    assert tracker.read_segments(115, 130) == []


def test_save_writes_the_tracks_and_a_video_with_the_speaker_marked(twins, tmp_path):
    paths = replace(twins, clip=replace(twins.clip, start=2, end=2.2)).save(tmp_path)
    assert [path.name for path in paths] == [
        "speakers.mp4",
        "tracks.json",
        "turns.csv",
        "turns.vtt",
        "result.json",
    ]
    saved_tracks = json.loads((tmp_path / "tracks.json").read_text())["tracks"]
    assert saved_tracks[1]["speaking"] == pytest.approx(twins.tracks[1].speaking, abs=1e-3)
    pixels = next(avdemo.load(paths[0]).frames()).pixels.astype(int)
    _, columns = np.nonzero(np.abs(pixels - (255, 196, 0)).max(2) < 25)
    assert np.median(columns) > pixels.shape[1] / 2


@pytest.mark.slow
def test_evaluation_composes_and_scores_trials(tmp_path, runtime, monkeypatch):
    monkeypatch.setattr("avdemo.training.speaker_trials.MAX_TRIAL_COUNT", 1)
    rows = [{"file": str(EXAMPLES / "late.mp4"), "speaker": speaker, "split": "val"} for speaker in "abc"]
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = evaluate_speakers(tmp_path, "val", runtime=runtime)
    result = report.get_result("speakers", Metric.recall, subset="both faces tracked, by frame")
    assert result.value > 0.9
    assert result.sample_size == 150
