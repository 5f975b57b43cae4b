import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from tests.fakes import CONCEPTS, draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import (
    EXAMPLES,
    MEDIA_SAMPLE_RATE,
    find_peak_position,
    make_texture,
    select_frames,
    synthesize_bounces,
)

MIN_VISIBLE_HEAT = 0.3  # the lowest value that the default overlay draws
DOG_AND_SHEEP = draw_concepts("dog", "sheep")


def localize_frames(runtime, directory, frames, waveform, method="hear-the-flow", **video_options):
    path = make_video(directory / "clip.mp4", frames, sound=waveform, rate=MEDIA_SAMPLE_RATE, **video_options)
    return avdemo.localize(avdemo.load(path), method=method, runtime=runtime)


def find_peak_side(heatmap):
    return int(find_peak_position(heatmap)[0] > 0.5)


@pytest.mark.parametrize("method", ["hear-the-flow", "lvs"])
def test_heatmap_follows_the_audio_and_fades_for_silence_and_off_screen_sound(runtime, tmp_path, method):
    parts = [
        synthesize_concept("dog", 3),
        synthesize_concept("sheep", 3),
        np.zeros(2 * MEDIA_SAMPLE_RATE, "f4"),
    ]
    waveform = np.concatenate([*parts, synthesize_concept("piano", 3)])
    result = localize_frames(runtime, tmp_path, [DOG_AND_SHEEP] * 110, waveform, method, fps=10)
    assert result.method == method
    assert len(result.maps) == len(result.present) == 110
    assert 0 <= result.maps.min() <= result.maps.max() <= 1
    for side, span in enumerate([(0.2, 2.3), (3.7, 5.4)]):
        maps = result.maps[select_frames(result, *span)]
        assert set(map(find_peak_side, maps)) == {side}
        assert maps.max((1, 2)).min() > 0.8
    assert not result.maps[select_frames(result, 6.7, 7.7)].any()
    assert result.maps[select_frames(result, 8.5, 11)].max() < MIN_VISIBLE_HEAT
    assert result.present[select_frames(result, 6.7, 11)].max() < 0.5
    assert [span.label for span in result.heard if span.in_view] == ["dog", "sheep or goat"]


@pytest.mark.parametrize("amplitude", [0, 1e-4])
def test_silence_and_faint_noise_give_an_empty_result(runtime, tmp_path, amplitude):
    noise = np.random.default_rng(0).normal(0, amplitude, 2 * MEDIA_SAMPLE_RATE).astype("f4")
    result = localize_frames(runtime, tmp_path, [DOG_AND_SHEEP] * 50, noise)
    assert not result.maps.any()
    assert not result.present.any()
    assert not result.heard
    assert "silent" in result.describe()


def test_quiet_recording_is_localized(runtime, tmp_path):
    heatmap = localize_frames(
        runtime, tmp_path, [DOG_AND_SHEEP] * 50, synthesize_concept("sheep", 2) / 40
    ).maps[15]
    assert heatmap.max() > 0.8
    assert find_peak_side(heatmap) == 1


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_maps_cover_the_upright_frame(runtime, tmp_path, rotation):
    upright = np.vstack([draw_concepts("sheep"), draw_concepts("dog")])
    stored = np.ascontiguousarray(np.rot90(upright, -rotation // 90))
    result = localize_frames(
        runtime, tmp_path, [stored] * 25, synthesize_concept("dog", 1), rotation=rotation
    )
    assert result.maps.shape[1] > result.maps.shape[2]
    assert find_peak_position(result.maps[10])[1] > 0.5


@pytest.mark.slow
def test_heatmap_tracks_a_moving_source_smoothly_across_chunks(runtime, tmp_path):
    background = np.dstack([make_texture(480, 270)[..., 0] // 6 + 110] * 3)
    source = make_texture(160, 130, 1) // 5 + np.array(CONCEPTS["dog"].color, np.uint8) - 25

    def draw_frame(index):
        pixels = background.copy()
        pixels[70:200, 20 + 2 * index :][:, :160] = source
        return pixels

    result = localize_frames(runtime, tmp_path, map(draw_frame, range(150)), synthesize_concept("dog", 6))
    weights = (result.maps - 0.4).clip(0).sum(1)
    centers = weights @ (np.arange(weights.shape[1]) + 0.5) / weights.sum(1) * 480 / weights.shape[1]
    assert np.abs(centers - (100 + 2 * np.arange(150))).max() < 60
    assert np.abs(np.diff(centers) - 2).max() < 4
    assert np.abs(np.diff(result.maps, axis=0)).mean((1, 2)).max() < 0.02
    rows, columns = result.flow.shape[1:3]
    assert result.flow[70, rows // 2, columns // 2] == pytest.approx([50 / 480, 0], abs=0.025)


def test_heatmap_resets_at_a_cut(runtime, tmp_path):
    frames = [DOG_AND_SHEEP] * 37 + [draw_concepts("sheep", "dog")] * 38
    result = localize_frames(runtime, tmp_path, frames, synthesize_concept("dog", 3))
    assert result.cuts == pytest.approx([37 / 25])
    left, right = np.split(result.maps, 2, axis=2)
    assert left[36].max() > 0.8 > 0.5 > right[36, :, 4:].max()
    assert right[37].max() > 0.8 > 0.5 > left[37, :, :-4].max()


@pytest.mark.slow
@pytest.mark.parametrize("side", [0, 1])
def test_synchrony_selects_one_of_two_identical_objects(runtime, tmp_path, side):
    heights, waveforms = zip(synthesize_bounces(6, 1), synthesize_bounces(6, 2), strict=True)
    background = np.dstack([make_texture(320, 180)[..., 0] // 6 + 60] * 3)

    def draw_frame(index):
        pixels = background.copy()
        for left, height in zip((50, 220), heights, strict=True):
            pixels[110 - round(50 * height[index]) :, left:][:50, :50] = make_texture(50, 50, 3)
        return pixels

    result = localize_frames(runtime, tmp_path, map(draw_frame, range(150)), waveforms[side])
    peaks = [half.max() for half in np.split(result.maps.mean(0), 2, axis=1)]
    assert peaks[side] > 0.4
    assert peaks[side] > 2 * peaks[1 - side]
    assert [source.label for source in result.sources] == ["unknown"]
    without_synchrony = avdemo.localize(result.clip, synchrony=False, runtime=runtime)
    assert not without_synchrony.intermediate_maps.synchrony.any()
    assert without_synchrony.maps.mean(0).max() < MIN_VISIBLE_HEAT


def test_synchrony_selects_the_speaking_twin_and_appearance_cannot(real_runtime):
    clip = avdemo.load(EXAMPLES / "twin-talkers.mp4", end=5)
    left, right = np.hsplit(avdemo.localize(clip, runtime=real_runtime).maps.mean(0), 2)
    assert right.max() > 1.4 * left.max()
    lvs_heatmap = avdemo.localize(clip, method="lvs", synchrony=False, runtime=real_runtime).maps.mean(0)
    assert min(half.max() for half in np.hsplit(lvs_heatmap, 2)) > 0.75


def test_real_sounds_are_localized_and_an_off_screen_one_is_not(real_runtime):
    result = avdemo.localize(avdemo.load(EXAMPLES / "dog-and-sheep.mp4"), runtime=real_runtime)
    assert [find_peak_side(result.maps[result.index_at(time)]) for time in (1, 4.5)] == [0, 1]
    assert result.maps[select_frames(result, 7.5, 9)].max() < MIN_VISIBLE_HEAT
    assert [span.label for span in result.heard if span.in_view] == ["dog", "sheep or goat", "dog"]


@pytest.mark.slow
def test_real_instrument_ends_while_the_other_plays(real_runtime):
    result = avdemo.localize(avdemo.load(EXAMPLES / "drums-and-guitar.mp4", end=8), runtime=real_runtime)
    for time, expected_name in (1.5, "drums"), (4.6, "guitar"), (7, "drums"):
        (label,) = [span.label for span in result.heard if span.start <= time < span.end]
        assert expected_name in label


def test_photo_takes_audio_or_a_prompt(runtime, tmp_path):
    write_picture(tmp_path / "pair.jpg", DOG_AND_SHEEP)
    audio_path = make_audio(tmp_path / "sheep.wav", synthesize_concept("sheep", 2), MEDIA_SAMPLE_RATE)
    with_audio = avdemo.localize(avdemo.load(tmp_path / "pair.jpg", audio=audio_path), runtime=runtime)
    assert len(with_audio.times) == 50
    assert find_peak_side(with_audio.maps[15]) == 1

    photo = avdemo.load(tmp_path / "pair.jpg")
    with_prompt = avdemo.localize(photo, "a dog", runtime=runtime)
    assert with_prompt.times.tolist() == [0]
    assert find_peak_side(with_prompt.maps[0]) == 0
    assert with_prompt.present[0] > 0.8
    absent = avdemo.localize(photo, "a submarine", runtime=runtime)
    assert absent.maps.max() < MIN_VISIBLE_HEAT
    assert absent.describe().startswith("Nothing in view")


def test_replaced_audio_or_a_prompt_overrides_the_clip_audio(runtime, tmp_path):
    path = make_video(
        tmp_path / "clip.mp4",
        [DOG_AND_SHEEP] * 50,
        sound=synthesize_concept("dog", 2),
        rate=MEDIA_SAMPLE_RATE,
    )
    audio_path = make_audio(tmp_path / "sheep.flac", synthesize_concept("sheep", 2), MEDIA_SAMPLE_RATE)
    requests = [
        (avdemo.load(path), " "),
        (avdemo.load(path, audio=audio_path), None),
        (avdemo.load(path), "a sheep"),
    ]
    sides = [find_peak_side(avdemo.localize(*request, runtime=runtime).maps[15]) for request in requests]
    assert sides == [0, 1, 1]


def test_times_stay_on_the_source_clock(runtime, tmp_path):
    path = make_video(
        tmp_path / "clip.mp4",
        [DOG_AND_SHEEP] * 150,
        sound=synthesize_concept("sheep", 6),
        rate=MEDIA_SAMPLE_RATE,
    )
    fractions = []
    result = avdemo.localize(avdemo.load(path, start=3, end=5.5), progress=fractions.append, runtime=runtime)
    assert result.times[[0, -1]] == pytest.approx([3, 5.48])
    assert [(span.start, span.end, span.label) for span in result.heard] == [(3, 5.5, "sheep or goat")]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


@pytest.mark.parametrize(
    ("frame_count", "fps", "size"), [(1, 25, (64, 48)), (3, 1, (16, 400)), (30, 120, (2, 2))]
)
def test_degenerate_clips_give_finite_maps(runtime, tmp_path, frame_count, fps, size):
    frames = [make_texture(*size, seed) for seed in range(frame_count)]
    result = localize_frames(runtime, tmp_path, frames, synthesize_concept("dog", frame_count / fps), fps=fps)
    assert len(result.maps)
    assert np.isfinite(result.maps).all()
    assert np.isfinite(result.present).all()


@pytest.mark.parametrize(
    ("file_name", "arguments", "message"),
    [
        ("cow.jpg", {}, "cow.jpg has no sound"),
        ("cow.ogg", {}, "cow.ogg has no picture"),
        ("cow.jpg", {"prompt": "?!"}, "prompt must contain a word"),
        ("cow.jpg", {"prompt": "not the cow"}, "excludes “.*cow”"),
        ("cow.jpg", {"prompt": ["a cow"]}, "prompt must be a string"),
        ("cow.jpg", {"prompt": "a cow", "method": "best"}, "hear-the-flow, lvs, got 'best'"),
    ],
)
def test_invalid_request_names_its_cause(runtime, file_name, arguments, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.localize(avdemo.load(EXAMPLES / file_name), runtime=runtime, **arguments)


def test_path_instead_of_a_clip_is_rejected():
    with pytest.raises(avdemo.InputError, match=r"avdemo\.load"):
        avdemo.localize("clip.mp4")


def test_custom_model_makes_the_maps(runtime):
    def mark_left_half(clip, times):
        return np.tile([[1.0, 0.0]], (len(times), 1, 1))

    clip = avdemo.load(EXAMPLES / "cow.jpg", audio=EXAMPLES / "cow.ogg")
    result = avdemo.localize(clip, model=mark_left_half, runtime=runtime)
    (box,) = result.boxes(result.index_at(1))
    assert result.method == "mark_left_half"
    assert (box.left, box.right) == pytest.approx((0, clip.width / 2), rel=0.05)
    with pytest.raises(avdemo.InputError, match="a map from 0 to 1 for each"):
        avdemo.localize(clip, model=lambda clip, times: 9 * mark_left_half(clip, times), runtime=runtime)
