import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.media import write_picture, write_sound
from avdemo.ontology.sources import BACKGROUND_MUSIC
from avdemo.tasks.localization.candidates import Candidates, suppress_leakage
from avdemo.tasks.localization.config import TRAINED_FIELDS, LocalizerConfig
from avdemo.tasks.localization.presence import compute_activity, predict_sources
from avdemo.tasks.localization.stereo import attenuate_quieter_side
from tests.fakes import CONCEPTS, draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import EXAMPLES, MEDIA_SAMPLE_RATE, find_peak_position, select_frames

MIN_VISIBLE_HEAT = 0.3
DOG_AND_SHEEP = draw_concepts("dog", None, "sheep")
TWO_DOGS = np.vstack([draw_concepts(None, height=24), draw_concepts("dog", None, "dog")])  # not a pillarbox
SHEEP = "sheep or goat"


def load_scene(directory, pixels, waveform):
    """Return a still image with (n,) or (2, n) audio."""
    write_picture(directory / "image.png", pixels)
    write_sound(directory / "audio.wav", waveform if waveform.ndim == 1 else [waveform], MEDIA_SAMPLE_RATE)
    return avdemo.load(directory / "image.png", audio=directory / "audio.wav")


def mix_concepts(*names, seconds=2):
    return sum(synthesize_concept(name, seconds) for name in names)


def get_half_peaks(maps):
    return [half.max() for half in np.split(maps.mean(0), 2, axis=1)]


def test_two_audible_objects_are_two_sources_with_stable_labels(runtime, tmp_path):
    clip = load_scene(tmp_path, DOG_AND_SHEEP, mix_concepts("dog", "sheep", seconds=5))
    result = avdemo.localize(clip, runtime=runtime)
    positions = {source.label: find_peak_position(source.maps.mean(0))[0] for source in result.sources}
    assert positions.keys() == {"dog", SHEEP}
    assert positions["dog"] < 0.5 < positions[SHEEP]
    assert [(span.start, span.end, span.in_view) for span in result.heard] == [(0, 5, True)] * 2
    dog_maps, sheep_maps = (source.maps for source in result.sources)
    assert np.array_equal(np.maximum(dog_maps, sheep_maps), result.maps)
    assert not (dog_maps * sheep_maps).any()


def test_off_screen_music_is_a_source_without_heat(runtime, tmp_path):
    clip = load_scene(tmp_path, draw_concepts("dog", None, "speech"), mix_concepts("dog", "piano"))
    result = avdemo.localize(clip, runtime=runtime)
    assert {span.label: span.in_view for span in result.heard} == {"dog": True, "piano": False}
    dog, piano = result.sources
    assert dog.maps.max() > 0.8
    assert piano.activity.min() > 0.5
    assert piano.maps.max() < MIN_VISIBLE_HEAT


def test_background_music_is_not_in_view_although_an_instrument_is(runtime, tmp_path):
    clip = load_scene(tmp_path, draw_concepts("dog", None, "piano"), synthesize_concept("piano", 2))
    assert [(span.label, span.in_view) for span in avdemo.localize(clip, runtime=runtime).heard] == [
        ("piano", True)
    ]
    tagger = copy.deepcopy(runtime.load_sound_model())
    piano_index, music_index = map(tagger.class_names.index, ["piano", BACKGROUND_MUSIC])
    tagger.prototypes[[piano_index, music_index]] = tagger.prototypes[[music_index, piano_index]]
    projection = tagger.save(tmp_path / "tagger.safetensors", runtime.encoders)
    result = avdemo.localize(clip, projection=projection, runtime=runtime)
    assert [(span.label, span.in_view) for span in result.heard] == [(BACKGROUND_MUSIC, False)]
    assert result.maps.max() < MIN_VISIBLE_HEAT


def test_both_methods_agree_on_what_is_in_view(runtime, tmp_path):
    clip = load_scene(tmp_path, DOG_AND_SHEEP, mix_concepts("dog", "piano", seconds=1))
    lvs_result = avdemo.localize(clip, method="lvs", runtime=runtime)
    assert np.array_equal(avdemo.localize(clip, runtime=runtime).present, lvs_result.present)


def test_sound_of_no_class_is_unknown(runtime, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * MEDIA_SAMPLE_RATE).astype(np.float32)
    result = avdemo.localize(load_scene(tmp_path, DOG_AND_SHEEP, noise), runtime=runtime)
    assert [source.label for source in result.sources] == ["unknown"]
    assert "an unknown sound" in result.describe()


def test_outline_fits_the_object_and_leaves_the_wall_cold(runtime, tmp_path):
    pixels = draw_concepts(None, width=320, height=180)
    pixels[50:140, 180:280] = CONCEPTS["dog"].color
    result = avdemo.localize(load_scene(tmp_path, pixels, synthesize_concept("dog", 1)), runtime=runtime)
    (box,) = result.boxes(10)
    assert (box.left, box.top, box.right, box.bottom) == pytest.approx((180, 50, 280, 140), abs=12)
    assert get_half_peaks(result.maps)[0] < MIN_VISIBLE_HEAT


def test_sources_keep_their_positions_inside_borders(runtime, tmp_path):
    frames = [np.pad(draw_concepts("dog", "sheep"), ((32, 32), (0, 0), (0, 0)))] * 10
    waveform = mix_concepts("dog", "sheep")
    path = make_video(tmp_path / "clip.mp4", frames, 5, sound=waveform, rate=MEDIA_SAMPLE_RATE)
    result = avdemo.localize(avdemo.load(path), runtime=runtime)
    sides = {source.label: np.argmax(get_half_peaks(source.maps)) for source in result.sources}
    assert sides == {"dog": 0, SHEEP: 1}
    assert not result.maps[:, :8].any()
    assert not result.intermediate_maps.appearance[:, :4].any()


def test_narrowing_prompt_marks_its_object_only_while_it_sounds(runtime, tmp_path):
    waveform = np.concatenate([synthesize_concept("sheep", 3), synthesize_concept("dog", 3)])
    result = avdemo.localize(
        load_scene(tmp_path, DOG_AND_SHEEP, waveform), "a dog", narrow=True, runtime=runtime
    )
    assert result.maps[select_frames(result, 0, 2)].max() < MIN_VISIBLE_HEAT
    left, right = get_half_peaks(result.maps[select_frames(result, 4, 6)])
    assert left > 0.8
    assert right < MIN_VISIBLE_HEAT
    assert "heard and in view" in result.describe()


@pytest.mark.parametrize(("prompt", "message"), [(None, "narrow needs a prompt"), ("a cow", "narrow needs;")])
def test_narrowing_needs_a_prompt_and_audio(runtime, prompt, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.localize(avdemo.load(EXAMPLES / "cow.jpg"), prompt, narrow=True, runtime=runtime)


def test_intermediate_maps_show_the_cues(runtime, tmp_path):
    clip = load_scene(tmp_path, DOG_AND_SHEEP, synthesize_concept("sheep", 2))
    result = avdemo.localize(clip, method="lvs", synchrony=False, runtime=runtime)
    cues = result.intermediate_maps
    assert cues.times == pytest.approx([0, 0.52, 1, 1.52])
    assert cues.trimap.shape[1:] == result.flow.shape[1:3]
    assert find_peak_position(cues.appearance[0].astype(np.float32))[0] > 0.5
    assert cues.trimap[0, 5, [1, -2]].tolist() == [-1, 1]
    assert not cues.flow_attention.any()
    assert not cues.synchrony.any()


@pytest.mark.parametrize("side", [0, 1])
def test_louder_channel_selects_one_of_two_identical_objects(runtime, tmp_path, side):
    gains = np.roll([[1], [0.3]], side)
    clip = load_scene(tmp_path, TWO_DOGS, gains * synthesize_concept("dog", 1))
    peaks = get_half_peaks(avdemo.localize(clip, runtime=runtime).maps)
    assert peaks[side] > 0.8
    assert peaks[1 - side] < MIN_VISIBLE_HEAT


def test_centered_stereo_equals_mono(runtime, tmp_path):
    waveform = synthesize_concept("dog", 1)
    mono_maps = avdemo.localize(load_scene(tmp_path, TWO_DOGS, waveform), runtime=runtime).maps
    stereo_clip = load_scene(tmp_path, TWO_DOGS, np.stack([waveform, 0.9 * waveform]))
    assert avdemo.localize(stereo_clip, runtime=runtime).maps == pytest.approx(mono_maps, abs=1e-3)


@given(st.floats(-80, 80), st.integers(0, 15))
def test_level_difference_never_attenuates_the_only_candidate(difference_db, column):
    maps = np.full((1, 1, 4, 16), 0.3, np.float32)
    maps[..., column] = 1
    assert attenuate_quieter_side(maps, np.array([difference_db])).max() == 1


@pytest.mark.parametrize(
    ("confidence", "in_view", "expected_activity"),
    [
        ([2, 0, 0], [0, 0, 0], [1, 0, 0]),
        ([0.55, 0, 0], [1, 0, 0], [1, 0, 0]),
        ([0.55, 0, 0], [0, 0, 0], [0, 0, 1]),
        ([2, 2, 0], [1, 1, 0], [1, 0, 0]),
        ([2, 2, 0], [0, 1, 0], [1, 1, 0]),
    ],
    ids=["confident", "weak in view", "weak off screen", "ensemble yields", "ensemble stays"],
)
def test_activity_follows_confidence_and_visibility(confidence, in_view, expected_activity):
    labels = np.array(["trumpet", "band", "unknown"])
    activity = compute_activity(labels, np.array([confidence], float), np.array([in_view], float), 0.3)
    assert activity[0] == pytest.approx(expected_activity)


def test_weak_tail_of_a_confident_sound_is_suppressed_and_a_steady_weak_sound_is_not():
    times = np.arange(8.0)
    confidence = np.array([[3, 3, 0.3, 0.3, 0.3, 3, 3, 3], [0.3] * 8]).T
    suppressed = suppress_leakage(confidence, times)
    assert suppressed[:, 0].tolist() == [3, 3, 0, 0, 0, 3, 3, 3]
    assert suppressed[:, 1] == pytest.approx(0.3)


def predict_activity(confidence, logits, overlap=0.0):
    """Return the (T, 3) activity of "dog", "horse" and the unknown source, at four frames a second."""
    frame_count = len(confidence)
    candidates = Candidates(
        labels=["dog", "horse", "unknown"],
        times=np.arange(frame_count) / 4,
        audibility=np.ones(frame_count),
        confidence=np.pad(np.array(confidence, float), ((0, 0), (0, 1))),
        keyframe_weights=np.ones((1, frame_count)),
        posteriors=None,
        sync_gates=None,
        overlaps=np.maximum(np.eye(3), overlap)[None],
        region_gains=np.zeros((1, 3)),
        cues={"log_ratio": np.array([[*logits, -5]])},
    )
    config = LocalizerConfig(**TRAINED_FIELDS | {"presence_weights": {"log_ratio": 1}})
    return predict_sources(candidates, config).activity


@pytest.mark.parametrize(
    ("confidence", "logits", "overlap", "expected_activity"),
    [
        ([3, 0.03], [4, 4], 0, 1),
        ([3, 0.03], [-4, 4], 0, 0),
        ([3, 0.3], [4, 4], 1, 0),
        ([3, 2], [4, 4], 1, 1),
    ],
    ids=["beside a source in view", "beside one off screen", "on its object", "confident on its object"],
)
def test_second_source_depends_on_the_first(confidence, logits, overlap, expected_activity):
    assert predict_activity([confidence], logits, overlap)[0, 1] == pytest.approx(expected_activity)


@pytest.mark.parametrize(("gap_frame_count", "expected_activity"), [(2, 0), (6, 1)])
def test_only_a_long_gap_between_known_sources_is_an_unknown_one(gap_frame_count, expected_activity):
    confidence = [[3, 0]] * 4 + [[0, 0]] * gap_frame_count + [[0, 3]] * 4
    assert predict_activity(confidence, [4, 4])[:, -1].max() == expected_activity
