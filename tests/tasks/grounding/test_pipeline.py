import csv
import json
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest

import avdemo
from avdemo.core.intervals import compute_temporal_iou
from avdemo.tasks.grounding.model import Method
from avdemo.tasks.grounding.proposals import VideoIndex
from avdemo.tasks.grounding.search import MomentSearch
from tests.fakes import CONCEPTS, draw_concepts
from tests.media_factories import make_audio, make_video
from tests.moment_fixtures import AUDIO_RATE, make_shot_video, synthesize_sounds
from tests.scenes import EXAMPLES, MEDLEY, load_scene_frame

SHOTS = [("sheep", 21), ("dog", 6.5), (None, 30), ("horse", 12), ("dog", 1.5), ("piano", 17), ("dog", 9)]
DOG_SPANS = [(21, 27.5), (69.5, 71), (88, 97)]


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return avdemo.load(make_shot_video(tmp_path_factory.mktemp("long") / "a.mp4", *SHOTS))


@pytest.fixture(scope="module")
def clip_with_audio(tmp_path_factory):
    shots = [("dog", 4), ("speech", 10), ("dog", 4)]
    return avdemo.load(make_shot_video(tmp_path_factory.mktemp("audio") / "a.mp4", *shots, has_audio=True))


def get_spans(result, modality="picture"):
    return sorted((moment.start, moment.end) for moment in result.moments if moment.sense == modality)


@pytest.mark.parametrize("method", Method)
def test_every_occurrence_is_found_in_order_of_score(long_clip, runtime, method):
    result = avdemo.find_moments(long_clip, "a dog", method=method, runtime=runtime)
    assert get_spans(result) == [pytest.approx(span, abs=0.11) for span in DOG_SPANS]
    assert all(1 >= first.score >= second.score >= 0.5 for first, second in pairwise(result.moments))
    assert np.interp(24, result.times, result.saliency) > 0.5 > np.interp(40, result.times, result.saliency)
    assert len(result.anchors) == (10 if method == "eatr" else 0)


@pytest.mark.parametrize("method", Method)
def test_absent_object_gives_no_moments(long_clip, runtime, method):
    assert avdemo.find_moments(long_clip, "rain", method=method, runtime=runtime).moments == []


@pytest.mark.slow
@pytest.mark.parametrize("query", ["a submarine", "a woman cooks pasta", "people playing football"])
def test_real_encoder_rejects_an_absent_scene(real_runtime, query):
    assert (
        avdemo.find_moments(avdemo.load(MEDLEY), query, senses="picture", runtime=real_runtime).moments == []
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "query"), [("talker.mp4", "a man"), ("bunny.mp4", "a rabbit")])
def test_real_subject_in_view_throughout_is_one_whole_moment(real_runtime, name, query):
    clip = avdemo.load(EXAMPLES / name, end=3)
    result = avdemo.find_moments(clip, query, senses="picture", runtime=real_runtime)
    assert get_spans(result) == [pytest.approx((0, clip.duration), abs=0.3)]


@pytest.mark.slow
@pytest.mark.parametrize("query", ["an animal", "un perro", "犬", "собака"])
def test_real_encoder_finds_a_general_or_foreign_word(real_runtime, query):
    result = avdemo.find_moments(avdemo.load(MEDLEY), query, senses="picture", runtime=real_runtime)
    assert any(moment.start < 9 < moment.end for moment in result.moments)
    assert not any(moment.start < 3 < moment.end for moment in result.moments)


@pytest.mark.slow
def test_real_encoder_tells_colours_apart(real_runtime):
    clip = avdemo.load(EXAMPLES / "bunny.mp4", end=3)
    found_colors = [
        color
        for color in ("green", "red")
        if avdemo.find_moments(clip, f"{color} grass", senses="picture", runtime=real_runtime).moments
    ]
    assert found_colors == ["green"]


def test_candidates_are_listed_only_without_a_match(long_clip, runtime):
    assert avdemo.find_moments(long_clip, "a dog", runtime=runtime).candidates == []
    result = avdemo.find_moments(long_clip, "rain", runtime=runtime)
    assert result.moments == []
    assert 1 <= len(result.candidates) <= 3
    assert all(0 <= item.start < item.end <= long_clip.end and item.score < 0.5 for item in result.candidates)
    assert len(result.to_summary()["candidates"]) == len(result.candidates)


def test_in_and_out_points_keep_the_source_clock(long_clip, runtime):
    result = avdemo.find_moments(avdemo.load(long_clip.path, start=24, end=40), "a dog", runtime=runtime)
    assert get_spans(result) == [pytest.approx((24, 27.5))]
    assert result.times[[0, -1]].tolist() == [24, 40]


def test_further_query_reuses_the_keyframes_and_the_index(long_clip, runtime, monkeypatch):
    avdemo.find_moments(long_clip, "a dog", runtime=runtime)
    monkeypatch.setattr(runtime.features, "iter_chunks", None)
    monkeypatch.delattr(VideoIndex, "from_keyframes")
    result = avdemo.find_moments(avdemo.load(long_clip.path), "a sheep", runtime=runtime)
    assert get_spans(result) == [pytest.approx((0, 21))]


@pytest.mark.parametrize("query", ["a small bench", "a bench in a park"])
def test_query_is_encoded_once_for_all_methods(clip_with_audio, isolated_runtime, query):
    encoder = isolated_runtime.encoders.image
    with patch.object(encoder, "encode_texts", wraps=encoder.encode_texts) as encode_texts:
        for method in Method:
            avdemo.find_moments(clip_with_audio, query, method=method, runtime=isolated_runtime)
    assert encode_texts.call_count == 1


def count_images(runtime, clip, query, **options):
    batch_sizes = runtime.encoders.image.batch_sizes
    batch_sizes.clear()
    result = avdemo.find_moments(clip, query, senses="picture", **options, runtime=runtime)
    return result, sum(batch_sizes)


def test_only_an_action_in_a_long_shot_gets_motion_crops(tmp_path, isolated_runtime):
    shots = [(None, 130), ("dog", 6), (None, 64)]
    frames = [
        draw_concepts(None, None, name, None, None) for name, seconds in shots for _ in range(5 * seconds)
    ]
    clip = avdemo.load(make_video(tmp_path / "a.mp4", frames, 5))
    count_images(isolated_runtime, clip, "a dog", close_ups=False)
    assert count_images(isolated_runtime, clip, "a dog")[1] == 0
    assert count_images(isolated_runtime, clip, "a horse jumping")[1] == 0
    result, image_count = count_images(isolated_runtime, clip, "a dog jumping")
    assert image_count > 0
    assert get_spans(result) == [pytest.approx((130, 136), abs=1)]


def test_previews_find_an_early_match_within_a_tenth_of_the_clip(tmp_path, runtime):
    clip = avdemo.load(make_shot_video(tmp_path / "a.mp4", (None, 5), ("dog", 5), (None, 200), fps=5))
    fractions = []
    search = MomentSearch.from_arguments(runtime, clip, "a dog", "picture", None)
    assert get_spans(next(search.iter_previews(fractions.append))) == [pytest.approx((5, 10))]
    assert fractions == [pytest.approx(20 / 210)]


def test_example_frame_finds_every_similar_span(long_clip, runtime, tmp_path):
    result = avdemo.find_similar_moments(long_clip, avdemo.load(long_clip.path, start=23), runtime=runtime)
    assert get_spans(result) == [pytest.approx(span, abs=0.11) for span in DOG_SPANS]
    assert result.describe() == "“a.mp4 at 0:23.0” is seen 3 times."
    assert tmp_path / "moments.csv" in result.save(tmp_path, reel=False)


@pytest.mark.parametrize(
    ("name", "example", "message"),
    [("talker.mp4", "cow.ogg", "has only sound"), ("cow.jpg", "cow.jpg", "clip must be a video")],
)
def test_example_search_rejects_other_media(runtime, name, example, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.find_similar_moments(
            avdemo.load(EXAMPLES / name), avdemo.load(EXAMPLES / example), runtime=runtime
        )


@pytest.mark.parametrize("seconds", [24, 150])
def test_object_that_enters_a_static_shot_is_found(tmp_path, runtime, seconds):
    empty_frame = draw_concepts(None)
    dog_frame = draw_concepts(None, None, "dog", None, None)
    frames = [dog_frame if 12 <= index / 5 < 18 else empty_frame for index in range(seconds * 5)]
    clip = avdemo.load(make_video(tmp_path / "a.mp4", frames, 5))
    for method in Method:
        spans = get_spans(avdemo.find_moments(clip, "a dog", method=method, runtime=runtime))
        assert compute_temporal_iou(spans, [(12, 18)]).tolist() == [[pytest.approx(1, abs=0.25)]]


@pytest.mark.slow
def test_real_object_that_enters_a_static_shot_is_found(tmp_path, real_runtime):
    empty_frame = load_scene_frame("rocket")
    dog_frame = empty_frame.copy()
    dog_frame[20:170, 60:270] = load_scene_frame("dog")[5:155, 50:260]
    frames = [dog_frame if 12 <= index / 5 < 18 else empty_frame for index in range(24 * 5)]
    clip = avdemo.load(make_video(tmp_path / "a.mp4", frames, 5))
    for method in Method:
        spans = get_spans(avdemo.find_moments(clip, "a dog", method=method, runtime=real_runtime))
        assert compute_temporal_iou(spans, [(12, 18)]).tolist() == [[pytest.approx(1, abs=0.25)]]


def test_each_moment_names_its_modality(clip_with_audio, runtime):
    result = avdemo.find_moments(clip_with_audio, "a dog barks", runtime=runtime)
    assert result.describe() == "“a dog barks” is seen twice and heard twice. Listened for: dog."
    assert (compute_temporal_iou(get_spans(result, "sound"), [(0, 4), (14, 18)]).diagonal() > 0.7).all()


def test_speech_is_not_searched_by_default(clip_with_audio, runtime):
    result = avdemo.find_moments(clip_with_audio, "university", runtime=runtime)
    assert result.transcript == []
    assert result.moments == []


def test_speech_is_searched_on_request(clip_with_audio, runtime, tmp_path):
    result = avdemo.find_moments(
        clip_with_audio, "university", senses="Picture, sound,speech", runtime=runtime
    )
    assert {(moment.sense, moment.text) for moment in result.moments} == {("speech", "university")}
    assert all(3 <= word.start < word.end <= 15 for word in result.transcript)
    assert tmp_path / "transcript.vtt" in result.save(tmp_path, reel=False)


def test_progress_increases_to_one_in_builtin_floats(clip_with_audio, isolated_runtime):
    fractions = []
    avdemo.find_moments(
        clip_with_audio,
        "a dog",
        senses="picture,sound,speech",
        progress=fractions.append,
        runtime=isolated_runtime,
    )
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert {type(fraction) for fraction in fractions} == {float}


def test_audio_file_is_searched_and_saved_without_a_video(tmp_path, runtime):
    clip = avdemo.load(make_audio(tmp_path / "a.wav", synthesize_sounds(("dog", 3)), AUDIO_RATE))
    result = avdemo.find_moments(clip, "a dog barks", runtime=runtime)
    assert result.senses == ("sound",)
    assert len(result.moments) == 1
    assert "reel.mp4" not in [path.name for path in result.save(tmp_path / "output")]


@pytest.mark.parametrize(
    ("name", "query", "options", "message"),
    [
        ("talker.mp4", "", {}, "empty"),
        ("talker.mp4", " ?! \n", {}, "empty"),
        ("talker.mp4", None, {}, "query must be a string"),
        ("talker.mp4", "a dog " * 10**5, {}, "too long"),
        ("talker.mp4", "a dog", {"senses": ["smell"]}, "senses must be one of .*, got 'smell'"),
        ("talker.mp4", "a dog", {"senses": []}, "senses must have at least one"),
        ("talker.mp4", "a dog", {"method": "best"}, "method must be one of .*, got 'best'"),
        ("talker.mp4", "a dog", {"method": "events", "weights": "weights"}, "has no weights"),
        ("cow.jpg", "a cow", {}, "is a photo"),
        ("cow.ogg", "a cow", {"senses": ["picture"]}, "no moving picture"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_request_is_rejected(runtime, name, query, options, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.find_moments(avdemo.load(EXAMPLES / name), query, **options, runtime=runtime)


def test_query_with_too_many_tokens_is_rejected_before_decoding(real_runtime, monkeypatch):
    monkeypatch.delattr("avdemo.tasks.grounding.visual_search.load_keyframes")
    with pytest.raises(avdemo.InputError, match="too long"):
        avdemo.find_moments(avdemo.load(MEDLEY), "q z " * 45, senses="picture", runtime=real_runtime)


def test_quotation_with_too_many_tokens_for_the_picture_is_searched_in_speech(real_runtime):
    search = MomentSearch.from_arguments(
        real_runtime, avdemo.load(MEDLEY), "犬が吠える" * 6, "picture,speech", None
    )
    assert search.modalities == ("speech",)


def test_saved_files_hold_the_moments_and_escape_a_formula(long_clip, runtime, tmp_path):
    result = avdemo.find_moments(long_clip, "=a dog", runtime=runtime)
    assert sorted(result.save(tmp_path)) == sorted(tmp_path.iterdir())
    summary = json.loads((tmp_path / "result.json").read_text())
    assert [avdemo.Moment(**fields) for fields in summary["moments"]] == result.moments
    rows = csv.DictReader((tmp_path / "moments.csv").read_text("utf-8-sig").splitlines())
    assert [(row["rank"], row["query"]) for row in rows] == [(rank, "'=a dog") for rank in "123"]
    assert "00:00:21.000 --> 00:00:27.500\n=a dog (seen)" in (tmp_path / "moments.vtt").read_text()
    assert (tmp_path / "moments.edl").read_text().count("FROM CLIP NAME: a.mp4") == 3
    highlight_video = avdemo.load(tmp_path / "reel.mp4")
    assert highlight_video.duration == pytest.approx(17, abs=0.11)
    assert max(np.abs(frame.pixels - CONCEPTS["dog"].color).mean() for frame in highlight_video.frames()) < 25


def test_saving_again_removes_the_stale_video_and_keeps_other_files(clip_with_audio, runtime, tmp_path):
    avdemo.find_moments(clip_with_audio, "a dog", runtime=runtime).save(tmp_path)
    avdemo.split_events(clip_with_audio, runtime=runtime).save(tmp_path)
    assert json.loads((tmp_path / "result-moments.json").read_text())["moments"]
    (tmp_path / "notes.txt").write_text("the user's own")
    avdemo.find_moments(clip_with_audio, "a horse", runtime=runtime).save(tmp_path, overwrite=True)
    names = {path.name for path in tmp_path.iterdir()}
    assert {"notes.txt", "events.csv", "result-events.json"} <= names
    assert names.isdisjoint({"reel.mp4", "result-moments.json"})


def test_saving_never_overwrites_the_input_video(clip_with_audio, runtime, tmp_path):
    avdemo.find_moments(clip_with_audio, "a dog", runtime=runtime).save(tmp_path)
    clip = avdemo.load(tmp_path / "reel.mp4")
    expected = (tmp_path / "reel.mp4").read_bytes()
    with pytest.raises(avdemo.InputError, match="overwrite reel"):
        avdemo.find_moments(clip, "a dog", runtime=runtime).save(tmp_path)
    with pytest.raises(avdemo.InputError, match="overwrite reel"):
        avdemo.find_moments(clip, "a horse", runtime=runtime).save(tmp_path, overwrite=True)
    assert (tmp_path / "reel.mp4").read_bytes() == expected
