import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.tasks.matching.model import CorrespondenceConfig
from avdemo.tasks.matching.windows import iter_windows
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import (
    EXAMPLES,
    MEDIA_SAMPLE_RATE,
    MEDLEY,
    SAMPLER,
    find_peak_position,
    load_animal_audio,
    make_texture,
    synthesize_impact_clip,
)


def load_offset_clip(directory, offset, seconds=8, fps=25):
    """Return a bouncing block whose impact sounds are late by `offset`, made by trimming."""
    frames, waveform = synthesize_impact_clip(seconds + 2, seed=1)
    frames = [frames[int(25 * (max(offset, 0) + index / fps))] for index in range(seconds * fps)]
    waveform = waveform[round(max(-offset, 0) * MEDIA_SAMPLE_RATE) :][: seconds * MEDIA_SAMPLE_RATE]
    return avdemo.load(make_video(directory / f"{offset}.mp4", frames, fps, waveform, MEDIA_SAMPLE_RATE))


@pytest.fixture(scope="module")
def late_result(tmp_path_factory, runtime):
    return avdemo.check_match(load_offset_clip(tmp_path_factory.mktemp("late"), 0.6), runtime=runtime)


@pytest.mark.slow
def test_photo_matches_its_sound_and_not_another(tmp_path, real_runtime):
    positive = avdemo.check_match(
        avdemo.load(EXAMPLES / "cow.jpg", EXAMPLES / "cow.ogg"), runtime=real_runtime
    )
    assert positive.probability > 0.8
    assert positive.offset is None
    assert positive.foreign == []

    fiddle_path = make_audio(tmp_path / "fiddle.wav", load_animal_audio("fiddle", 3))
    negative = avdemo.check_match(avdemo.load(EXAMPLES / "cow.jpg", fiddle_path), runtime=real_runtime)
    assert negative.probability < 0.2
    assert negative.foreign == [(0, 3)]
    assert negative.headline == "It does not belong"


@pytest.mark.slow
def test_off_screen_span_is_marked_and_visible_sources_are_localized(real_runtime):
    result = avdemo.check_match(avdemo.load(EXAMPLES / "dog-and-sheep.mp4"), runtime=real_runtime)
    dog_index, sheep_index, fiddle_index = result.times.searchsorted([1, 4.5, 8])
    assert np.array(result.foreign) == pytest.approx(np.array([(6.5, 9.5)]), abs=1)
    assert "dubbed or off screen" in result.describe()
    assert result.curve[fiddle_index] < 0.3
    assert result.curve[[dog_index, sheep_index]].min() > 0.7
    assert find_peak_position(result.maps[dog_index])[0] < 0.5
    assert find_peak_position(result.maps[sheep_index])[0] > 0.5


@pytest.mark.slow
def test_late_example_is_measured_without_bias(real_runtime):
    result = avdemo.check_match(avdemo.load(EXAMPLES / "late.mp4"), runtime=real_runtime)
    assert result.offset == pytest.approx(0.8, abs=0.05)


def test_maps_follow_the_audible_concept(tmp_path, runtime):
    waveform = np.r_[synthesize_concept("dog", 3), synthesize_concept("sheep", 3)]
    path = make_video(
        tmp_path / "concepts.mp4", [draw_concepts("dog", "sheep")] * 30, 5, waveform, MEDIA_SAMPLE_RATE
    )
    result = avdemo.check_match(avdemo.load(path), runtime=runtime)
    assert find_peak_position(result.maps[0])[0] < 0.5
    assert find_peak_position(result.maps[-1])[0] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "fps", "seconds"), [(-1.6, 15, 12), (0, 30, 6), (1.2, 25, 14)])
def test_synthetic_offset_is_recovered(tmp_path, runtime, offset, fps, seconds):
    result = avdemo.check_match(load_offset_clip(tmp_path, offset, seconds, fps), runtime=runtime)
    assert result.offset == pytest.approx(offset, abs=0.05)
    assert result.correction == pytest.approx(offset, abs=0.05 if offset else 0)
    assert result.headline == "It belongs"
    assert result.foreign == []
    assert result.times == pytest.approx(0.25 + np.arange(2 * seconds) / 2)


@pytest.mark.parametrize(
    ("seconds", "expected_frame_counts"), [(3, [15]), (16, [80]), (17, [60, 25]), (26, [60, 70])]
)
def test_single_remaining_chunk_joins_the_last_window(tmp_path, runtime, seconds, expected_frame_counts):
    frames = [draw_concepts("dog", width=32, height=32)] * 26 * 5
    path = make_video(tmp_path / "static.mp4", frames, 5, np.zeros(26 * 8000, "f4"), 8000)
    windows = iter_windows(runtime.features, avdemo.load(path, end=seconds), CorrespondenceConfig())
    assert [len(window.video.times) for window in windows] == expected_frame_counts


def test_flashes_and_beeps_in_sync_have_no_bias(tmp_path, runtime):
    onsets = np.array([0.52, 1.4, 2.0, 3.08, 3.8, 4.92])

    def is_active(times):
        elapsed_seconds = times[:, None] - onsets
        return ((elapsed_seconds >= -0.02) & (elapsed_seconds < 0.1)).any(1)

    frames = [make_texture(128, 96, 1) for _ in range(6 * 25)]
    for frame, is_flash in zip(frames, is_active(np.arange(len(frames)) / 25), strict=True):
        frame[40:54, 50:64] = 200 if is_flash else 100
    noise = np.random.default_rng(0).normal(0, 0.2, 6 * MEDIA_SAMPLE_RATE)
    beeps = noise * np.where(is_active(np.arange(len(noise)) / MEDIA_SAMPLE_RATE), 1, 0.01)
    clip = avdemo.load(
        make_video(tmp_path / "flashes.mp4", frames, 25, beeps.astype("f4"), MEDIA_SAMPLE_RATE)
    )
    assert avdemo.check_match(clip, runtime=runtime).likeliest_offset == pytest.approx(0, abs=0.04)


def test_in_point_keeps_the_offset_and_the_source_clock(late_result, runtime):
    result = avdemo.check_match(replace(late_result.clip, start=1.3), runtime=runtime)
    assert result.offset == pytest.approx(0.6, abs=0.1)
    assert 1.3 <= result.times[0] < 1.8


@pytest.mark.parametrize(
    "create_waveform",
    [
        lambda clip: synthesize_impact_clip(8, 7)[1],
        lambda clip: np.random.default_rng(0).normal(0, 0.1, 8 * MEDIA_SAMPLE_RATE),
        lambda clip: np.roll(clip.sound(MEDIA_SAMPLE_RATE), 3 * MEDIA_SAMPLE_RATE),
    ],
    ids=["unrelated impacts", "noise", "lag out of range"],
)
def test_audio_without_a_shared_event_gives_no_offset(late_result, runtime, tmp_path, create_waveform):
    audio_path = make_audio(tmp_path / "audio.wav", create_waveform(late_result.clip))
    assert avdemo.check_match(avdemo.load(late_result.clip.path, audio_path), runtime=runtime).offset is None


@pytest.mark.slow
def test_offset_beyond_two_seconds_is_found_in_a_long_clip(tmp_path, runtime):
    frames, waveform = synthesize_impact_clip(24, seed=1)
    path = make_video(
        tmp_path / "early.mp4",
        frames[:500],
        25,
        waveform[round(3.6 * MEDIA_SAMPLE_RATE) :][: 20 * MEDIA_SAMPLE_RATE],
        MEDIA_SAMPLE_RATE,
    )
    result = avdemo.check_match(avdemo.load(path), runtime=runtime)
    assert result.offset == pytest.approx(-3.6, abs=0.1)
    assert result.lags[result.by_lag.argmax()] == pytest.approx(-3.6, abs=0.1)


def test_single_coincidence_gives_no_offset(tmp_path, runtime):
    frames, _ = synthesize_impact_clip(6, 1)
    noise = np.random.default_rng(0).normal(0, 0.1, 6 * MEDIA_SAMPLE_RATE).astype("f4")
    noise[: MEDIA_SAMPLE_RATE // 2] = 0
    path = make_video(tmp_path / "onset.mp4", frames[:1] * 40 + frames[:110], 25, noise, MEDIA_SAMPLE_RATE)
    assert avdemo.check_match(avdemo.load(path), runtime=runtime).offset is None


@pytest.mark.slow
def test_motion_is_not_paired_with_audio_across_a_cut(runtime):
    assert avdemo.check_match(avdemo.load(MEDLEY, start=32), runtime=runtime).by_lag.max() < 0.03


@pytest.mark.slow
def test_narration_that_starts_late_in_each_shot_gives_no_lag_peak(tmp_path, runtime):
    speech = avdemo.load(EXAMPLES / "talker.mp4").sound(MEDIA_SAMPLE_RATE, 0.9, 5.2)
    shots = [
        np.r_[
            np.zeros(MEDIA_SAMPLE_RATE * 7 // 10),
            np.roll(speech, 9000 * index)[: MEDIA_SAMPLE_RATE * 13 // 10],
            np.zeros(MEDIA_SAMPLE_RATE),
        ]
        for index in range(4)
    ]
    clip = avdemo.load(SAMPLER, make_audio(tmp_path / "narration.wav", np.ravel(shots)), end=12)
    assert avdemo.check_match(clip, runtime=runtime).by_lag.max() < 0.05


@pytest.mark.slow
def test_corrected_video_is_in_sync_and_keeps_its_frames(late_result, runtime, tmp_path):
    assert "s late" in late_result.describe()
    late_result.save(tmp_path)
    corrected_clip = avdemo.load(tmp_path / "corrected.mp4")
    assert np.array_equal(*(next(clip.frames(start=3)).pixels for clip in (corrected_clip, late_result.clip)))
    expected_waveform = late_result.clip.sound(MEDIA_SAMPLE_RATE, late_result.offset, late_result.offset + 7)
    assert np.corrcoef(corrected_clip.sound(MEDIA_SAMPLE_RATE, 0, 7), expected_waveform)[0, 1] > 0.8
    assert "in time" in avdemo.check_match(corrected_clip, runtime=runtime).describe()

    summary = json.loads((tmp_path / "result.json").read_text())
    assert summary["offset"] == late_result.offset
    assert summary["settings"]["corrected_by"] == late_result.offset
    with np.load(tmp_path / "match.npz") as arrays:
        assert arrays["lags"][arrays["by_lag"].argmax()] == pytest.approx(0.6, abs=0.1)
    with pytest.raises(avdemo.InputError, match="overwrite"):
        replace(late_result, clip=corrected_clip).save(tmp_path)


def test_zero_offset_removes_the_corrected_video(late_result, tmp_path):
    late_result.save(tmp_path)
    late_result.save(tmp_path, offset=0, overwrite=True)
    assert not (tmp_path / "corrected.mp4").exists()


@pytest.mark.parametrize("offset", [float("nan"), -9])
def test_invalid_offset_is_rejected(late_result, tmp_path, offset):
    with pytest.raises(avdemo.InputError, match=f"offset must be .* got {offset}"):
        late_result.save(tmp_path, offset=offset)


@given(
    st.lists(st.tuples(st.floats(-9, 9), st.sampled_from([0, 0.5, 1])), min_size=1, max_size=30),
    st.floats(0, 99),
)
def test_mismatched_spans_are_ordered_within_the_clip_and_audible_at_both_ends(late_result, steps, start):
    logits, audibility = np.array(steps).T
    times = start + 0.25 + np.arange(len(steps)) / 2
    clip = replace(late_result.clip, start=start, end=start + len(steps) / 2)
    edges = np.ravel(replace(late_result, clip=clip, times=times, logits=logits, audible=audibility).foreign)
    assert np.all(np.diff(edges) > 0)
    assert np.all((clip.start <= edges) & (edges <= clip.end))
    assert all(audibility[times.searchsorted(edge) - index % 2] for index, edge in enumerate(edges))


def test_invalid_argument_is_named(late_result, runtime):
    with pytest.raises(avdemo.InputError, match="weights"):
        avdemo.check_match(late_result.clip, weights=3, runtime=runtime)


def test_silent_clip_is_rejected(tmp_path, runtime):
    path = make_video(
        tmp_path / "silent.mp4", [draw_concepts("dog")] * 25, sound=np.zeros(MEDIA_SAMPLE_RATE, "f4")
    )
    with pytest.raises(avdemo.InputError, match="is silent"):
        avdemo.check_match(avdemo.load(path), runtime=runtime)


@pytest.mark.parametrize(("file_name", "message"), [("cow.jpg", "no sound"), ("cow.ogg", "no picture")])
def test_clip_without_a_modality_is_rejected(runtime, file_name, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.check_match(avdemo.load(EXAMPLES / file_name), runtime=runtime)


@pytest.mark.parametrize(("start", "end"), [(0.5, 0.6), (3.99, 4.03), (3.9, 4.0)])
def test_very_short_clip_has_a_probability_and_no_offset(runtime, start, end):
    result = avdemo.check_match(
        avdemo.load(EXAMPLES / "dog-and-sheep.mp4", start=start, end=end), runtime=runtime
    )
    assert result.offset is None
    assert 0 < result.probability < 1
