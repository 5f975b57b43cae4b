import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from avdemo.media.borders import crop_borders
from avdemo.ontology.classes import Timing
from avdemo.tasks.foley import motion_features
from avdemo.tasks.foley.impacts import detect_impacts
from avdemo.tasks.foley.loudness import detect_onsets
from avdemo.tasks.foley.pipeline import SoundtrackPlan
from avdemo.tasks.foley.timeline import VisualTimeline
from tests.fakes import CONCEPTS, draw_concepts
from tests.media_factories import make_audio, make_video, synthesize_tone
from tests.scenes import MEDIA_SAMPLE_RATE, make_texture, synthesize_bounces

TOLERANCE_SECONDS = 0.1


@pytest.fixture(scope="module")
def crossing_clip(tmp_path_factory):
    """Seven seconds in which a dog moves from the left edge to the right one, between 2 and 5 s."""
    frames = np.repeat(make_texture(240, 96)[None] // 8 + 110, 70, 0)
    dog = (make_texture(80, 64, seed=1) // 8 + np.array(CONCEPTS["dog"].color) - 16).astype(np.uint8)
    for frame, left in zip(frames, np.interp(range(70), [20, 50], [0, 160]).astype(int), strict=True):
        frame[16:80, left : left + 80] = dog
    return avdemo.load(make_video(tmp_path_factory.mktemp("video") / "crossing.mp4", frames, 10))


@pytest.fixture(scope="module")
def bouncing_clip(tmp_path_factory):
    """A block that bounces on a static background, and the times at which it lands."""
    heights, audio = synthesize_bounces(6, seed=1)
    frames = np.repeat(make_texture(240, 180)[None] // 3, len(heights), 0)
    for frame, height in zip(frames, heights, strict=True):
        frame[round(110 - 100 * height) :][:60, 90:150] = make_texture(60, 60, 1)
    path = make_video(tmp_path_factory.mktemp("video") / "bouncing.mp4", frames)
    return avdemo.load(path), detect_onsets(audio)


def track_dog(clip, runtime, sound_class="dog"):
    timeline = VisualTimeline.from_clips(clip)
    tracker = SoundtrackPlan.from_timeline(timeline, runtime=runtime).renderer.tracker
    return tracker.track_source(sound_class, timeline.start, timeline.end)


def count_matches(expected_times, times):
    return sum(np.abs(np.subtract(times, time)).min() <= TOLERANCE_SECONDS for time in expected_times)


def test_impacts_are_detected_where_the_block_lands(runtime, bouncing_clip):
    clip, expected_times = bouncing_clip
    track = avdemo.generate_sound(clip, prompt="hammer", runtime=runtime)
    assert count_matches(expected_times, track.impacts) >= len(expected_times) - 1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["library", "im2wav"])
def test_generated_onsets_coincide_with_the_impacts(real_runtime, bouncing_clip, engine):
    """Im2Wav needs its real class embeddings to generate a hammer."""
    clip, expected_times = bouncing_clip
    track = avdemo.generate_sound(clip, engine, prompt="hammer", runtime=real_runtime)
    onsets = detect_onsets(track.samples)
    assert count_matches(expected_times, onsets) >= 0.75 * len(expected_times)
    assert len(onsets) <= len(expected_times) + 2


@pytest.mark.parametrize("variant", ["sideways", "small"])
def test_sideways_and_small_strokes_are_detected(runtime, tmp_path, variant):
    """Each stroke is fast, and its return is slow."""
    expected_times = np.array([0.8, 1.7, 2.4, 3.4])
    key_times = (expected_times[:, None] + [-0.16, 0, 0.5]).ravel()
    side, travel = (16, 12) if variant == "small" else (40, 50)
    offsets = np.interp(np.arange(100) / 25, key_times, [0, travel, 0] * len(expected_times))
    frames = np.repeat(make_texture(160, 120)[None] // 3, len(offsets), 0)
    for frame, offset in zip(frames, offsets.round().astype(int), strict=True):
        top, left = (40, 80 - offset) if variant == "sideways" else (40 + offset, 60)
        frame[top : top + side, left : left + side] = make_texture(side, side, 1)
    clip = avdemo.load(make_video(tmp_path / "strokes.mp4", frames, 25))
    impacts = avdemo.generate_sound(clip, prompt="hammer", runtime=runtime).impacts
    assert count_matches(expected_times, impacts) == len(impacts) == len(expected_times)


def test_footsteps_keep_the_cadence_of_a_noisy_gait():
    times = np.arange(250) / 25
    bobbing = np.sin(2 * np.pi * times / 0.6) + np.random.default_rng(0).normal(size=len(times))
    direction_speeds = 0.05 * np.column_stack([bobbing, -bobbing, 0 * times, 0 * times]).clip(0)
    zeros = np.zeros_like(times)
    motion = motion_features.MotionFeatures(times, zeros, direction_speeds, zeros, zeros, zeros)
    intervals = np.diff(detect_impacts(motion, Timing.stroke, is_gait=True).times)
    assert len(intervals) >= 14
    assert intervals == pytest.approx(0.6, abs=0.07)


def test_vehicle_is_higher_in_pitch_while_it_moves(runtime, crossing_clip, tmp_path):
    make_audio(tmp_path / "car.wav", synthesize_tone(10, 400))
    samples = avdemo.generate_sound(crossing_clip, prompt="car", library=tmp_path, runtime=runtime).samples
    frequencies = [np.abs(np.fft.rfft(second)).argmax() for second in samples.reshape(7, -1)]
    assert frequencies[0] == pytest.approx(300, rel=0.05)
    assert frequencies[3] == pytest.approx(400, rel=0.05)


def test_pan_follows_the_source(runtime, crossing_clip):
    left, right = avdemo.generate_sound(crossing_clip, prompt="only the dog", runtime=runtime).stereo
    assert left[: 2 * MEDIA_SAMPLE_RATE].std() > 1.5 * right[: 2 * MEDIA_SAMPLE_RATE].std()
    assert right[-2 * MEDIA_SAMPLE_RATE :].std() > 1.5 * left[-2 * MEDIA_SAMPLE_RATE :].std()


def test_source_that_is_not_visible_is_centered(runtime, crossing_clip):
    assert not track_dog(crossing_clip, runtime, "sheep").pan.any()


def test_steady_source_is_louder_while_it_moves(runtime, crossing_clip):
    samples = avdemo.generate_sound(crossing_clip, prompt="bee, no ambience", runtime=runtime).samples
    assert (
        samples[3 * MEDIA_SAMPLE_RATE : 4 * MEDIA_SAMPLE_RATE].std()
        > 1.4 * samples[MEDIA_SAMPLE_RATE // 5 :][:MEDIA_SAMPLE_RATE].std()
    )


@pytest.mark.parametrize("suffix", [".mp4", ".png"])
def test_pan_of_a_bordered_clip_is_in_full_frame_coordinates(runtime, tmp_path, suffix):
    """The dog's centre is at -0.75 in the content, which fills the middle half of the frame."""
    content = draw_concepts("dog", None, None, None, width=160, height=96)
    frame = np.pad(content, ((0, 0), (80, 80), (0, 0)))
    path = tmp_path / f"pillarbox{suffix}"
    if suffix == ".mp4":
        make_video(path, [frame] * 10, 10)
    else:
        write_picture(path, frame)
    clip = avdemo.load(path)
    assert crop_borders(clip).width == pytest.approx(160, abs=2)
    assert track_dog(clip, runtime).pan == pytest.approx(-0.375, abs=0.06)


def test_repeated_tracking_calls_no_encoder(isolated_runtime, crossing_clip):
    clip = avdemo.load(crossing_clip.path, end=1)
    track_dog(clip, isolated_runtime)
    track_dog(clip, isolated_runtime)
    assert isolated_runtime.encoders.image.batch_sizes == [1]


def test_extraction_resumed_at_a_later_chunk_gives_the_same_motion(
    runtime, isolated_runtime, crossing_clip, monkeypatch
):
    monkeypatch.setattr(motion_features, "CHUNK_SECONDS", 1)
    clip = avdemo.load(crossing_clip.path, start=2, end=4)
    extractor = motion_features.MotionExtractor()
    _, expected = runtime.features.iter_chunks(extractor, clip)
    resumed = isolated_runtime.features.extract_chunk(extractor, clip, 1)
    assert expected.direction_speeds.max(1).min() > 0
    np.testing.assert_allclose(resumed.direction_speeds, expected.direction_speeds, rtol=0.01, atol=1e-4)
