"""Face tracks in synthetic videos, with the shipped detector."""

import numpy as np
import pytest

import avdemo
from tests.face_clips import EXAMPLES, FRAME_SIZE, draw_heads
from tests.media_factories import make_video


def track_frames(directory, frames, runtime, **arguments):
    path = make_video(directory / "faces.mp4", np.array(frames), **arguments)
    return avdemo.track_speakers(avdemo.load(path), runtime=runtime)


def compute_centers(track, frame_size=FRAME_SIZE):
    return track.boxes.reshape(-1, 2, 2).mean(1) * frame_size


def test_a_moving_face_is_followed_smoothly_across_chunks(tmp_path, runtime):
    x = 160 + 80 * np.sin(np.arange(120) / 15)
    (track,) = track_frames(tmp_path, [draw_heads([(value, 90)]) for value in x], runtime).tracks
    assert track.times == pytest.approx(np.arange(120) / 25)
    errors = compute_centers(track)[:, 0] - x.round()
    assert np.abs(errors).max() < 6
    assert np.abs(np.diff(errors)).mean() < 0.5


def test_identical_faces_in_one_frame_are_two_people(tmp_path, runtime):
    result = track_frames(tmp_path, [draw_heads([(80, 90), (240, 90)])] * 15, runtime)
    assert [compute_centers(track)[0, 0] for track in result.tracks] == pytest.approx([80, 240], abs=6)
    assert result.describe() == "2 people are in view. The clip has no audio."


def test_a_short_occlusion_does_not_interrupt_a_track(tmp_path, runtime):
    frames = [draw_heads([] if 13 <= index < 22 else [(160, 90)]) for index in range(40)]
    (track,) = track_frames(tmp_path, frames, runtime).tracks
    assert len(track.times) >= 25


def test_a_person_is_recognized_after_a_cutaway(tmp_path, runtime):
    frames = [draw_heads([(80, 90)])] * 13 + [draw_heads([], 0)] * 14 + [draw_heads([(230, 100)], 150)] * 13
    (track,) = track_frames(tmp_path, frames, runtime).tracks
    assert track.times * 25 == pytest.approx([*range(13), *range(27, 40)])


def test_boxes_refer_to_the_upright_frame_with_its_borders(tmp_path, runtime):
    frame = np.pad(draw_heads([(80, 90)]), ((60, 60), (0, 0), (0, 0)))
    (track,) = track_frames(tmp_path, [np.rot90(frame, -1).copy()] * 15, runtime, rotation=90).tracks
    assert compute_centers(track, (320, 300))[0] == pytest.approx([80, 150], abs=7)


def test_variable_frame_rate_keeps_boxes_on_the_source_clock(tmp_path, runtime):
    times = np.cumsum([0, *[0.02] * 20, *[0.1] * 8])
    frames = [draw_heads([(100 + 60 * time, 90)]) for time in times]
    (track,) = track_frames(tmp_path, frames, runtime, times=times).tracks
    displayed_times = times[np.searchsorted(times, track.times + 1e-3) - 1]
    assert compute_centers(track)[:, 0] == pytest.approx(100 + 60 * displayed_times, abs=6)


def test_a_single_frame_has_a_track(tmp_path, runtime):
    (track,) = track_frames(tmp_path, [draw_heads([(160, 90)])], runtime).tracks
    assert track.times.tolist() == [0]


def test_animals_have_no_track(runtime):
    clip = avdemo.load(EXAMPLES / "dog-and-sheep.mp4", end=2)
    assert avdemo.track_speakers(clip, runtime=runtime).describe() == "No face was found."


def test_a_photo_is_rejected(runtime):
    with pytest.raises(avdemo.InputError, match=r"cow\.jpg is a photo"):
        avdemo.track_speakers(avdemo.load(EXAMPLES / "cow.jpg"), runtime=runtime)
