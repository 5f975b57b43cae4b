import json
import wave
from dataclasses import replace

import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.tasks.foley.loudness import measure_loudness
from avdemo.tasks.foley.mixer import MAX_AMPLITUDE
from tests.fakes import create_fake_runtime, draw_concepts
from tests.media_factories import make_video, synthesize_tone
from tests.scenes import EXAMPLES, MEDIA_SAMPLE_RATE, MEDLEY
from tests.tasks.foley.sound_classification import classify_audio

ENGINES = ["library", "im2wav"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A dog and a piano."""
    directory = tmp_path_factory.mktemp("photos")
    paths = [directory / "dog.png", directory / "piano.png"]
    for path in paths:
        write_picture(path, draw_concepts(path.stem))
    return [avdemo.load(path) for path in paths]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A dog for 2 s, a sheep for 2 s and a blank frame for 2.3 s. Its audio is a tone."""
    frames = [draw_concepts("dog")] * 20 + [draw_concepts("sheep")] * 20 + [draw_concepts(None)] * 23
    path = tmp_path_factory.mktemp("video") / "animals.mp4"
    return avdemo.load(make_video(path, frames, 10, synthesize_tone(6.3, 5000, level=0.1)))


@pytest.fixture(scope="module", params=ENGINES)
def track(runtime, video, request):
    return avdemo.generate_sound(video, request.param, runtime=runtime)


@pytest.fixture(scope="module")
def library_track(runtime, video):
    return avdemo.generate_sound(video, runtime=runtime)


def get_samples(track, start, end):
    return track.samples[round(start * MEDIA_SAMPLE_RATE) : round(end * MEDIA_SAMPLE_RATE)]


def get_spans(track):
    return {source.kind: (source.start, source.end) for source in track.sources if source.kind != "room tone"}


def test_sources_follow_the_shots(track):
    assert get_spans(track) == {
        "dog": pytest.approx((0, 2), abs=0.11),
        "sheep": pytest.approx((2, 4), abs=0.11),
    }


def test_room_tone_is_quiet_and_covers_the_shots_that_show_a_scene(runtime, video, library_track):
    (room_tone,) = [cue for cue in library_track.cues if cue.label == "room tone"]
    assert (room_tone.start, room_tone.end) == pytest.approx((0, 4), abs=0.11)
    assert measure_loudness(library_track.stems["room tone"].mean(0)) == pytest.approx(-44, abs=1)
    track = avdemo.generate_sound(video, prompt="no ambience", runtime=runtime)
    assert [cue.label for cue in track.cues] == ["dog", "sheep"]


def test_track_is_float32_and_as_long_as_the_video(track, video):
    assert track.sample_rate == MEDIA_SAMPLE_RATE
    assert track.samples.dtype == np.float32
    assert track.samples.shape == (round(video.duration * MEDIA_SAMPLE_RATE),)


def test_shot_without_a_source_is_silent(track):
    assert not get_samples(track, 4.1, 7).any()


def test_loudness_is_normalized_without_clipping(track):
    assert -26 < measure_loudness(track.samples) < -15
    assert np.abs(track.stereo).max() <= MAX_AMPLITUDE + 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_real_models_synthesize_the_class_of_each_shot(real_runtime, engine):
    track = avdemo.generate_sound(avdemo.load(MEDLEY, start=5, end=11), engine, runtime=real_runtime)
    spans = get_spans(track)
    assert spans["rocket"] == pytest.approx((5, 8), abs=0.11)
    assert spans["dog"] == pytest.approx((8, 11), abs=0.11)
    assert "dog" not in classify_audio(get_samples(track, 0, 3), real_runtime)
    assert "dog" in classify_audio(get_samples(track, 3, 6), real_runtime)


@pytest.mark.slow
def test_real_models_detect_the_source_of_each_photo(real_runtime):
    photos = [avdemo.load(EXAMPLES / name) for name in ("chicken.jpg", "orchestra.jpg")]
    spans = get_spans(avdemo.generate_sound(photos, length=1.7, runtime=real_runtime))
    assert spans["hen"] == (0, 1.7)
    assert spans["orchestra"] == (1.7, 3.4)


def test_each_photo_lasts_the_given_length(runtime, photos):
    track = avdemo.generate_sound(photos, length=1.7, runtime=runtime)
    assert get_spans(track) == {"dog": (0, 1.7), "piano": (1.7, 3.4)}
    assert track.samples.shape == (round(3.4 * MEDIA_SAMPLE_RATE),)


@pytest.mark.parametrize("engine", ENGINES)
def test_seed_determines_the_samples(runtime, photos, engine):
    def generate_samples(seed):
        return avdemo.generate_sound(photos, engine, seed, length=0.5, runtime=runtime).samples

    samples = generate_samples(5)
    assert np.array_equal(samples, generate_samples(5))
    assert not np.array_equal(samples, generate_samples(6))


def test_trimmed_clip_keeps_source_times_while_the_track_starts_at_the_in_point(runtime, video):
    track = avdemo.generate_sound(avdemo.load(video.path, start=2.5, end=5.5), runtime=runtime)
    assert get_spans(track) == {"sheep": pytest.approx((2.5, 4), abs=0.11)}
    assert len(track.samples) == 3 * MEDIA_SAMPLE_RATE
    assert get_samples(track, 0, 0.5).any()
    assert not get_samples(track, 1.6, 3).any()


@pytest.mark.parametrize("engine", ENGINES)
def test_clip_without_a_source_gives_silence(runtime, video, engine):
    track = avdemo.generate_sound(avdemo.load(video.path, start=4.5), engine, runtime=runtime)
    assert track.sources == []
    assert not track.samples.any()
    assert "Nothing to voice" in track.describe()


@pytest.mark.parametrize("engine", ENGINES)
def test_prompt_adds_a_source_that_is_not_visible(runtime, video, engine):
    clip = avdemo.load(video.path, start=4.5)
    track = avdemo.generate_sound(clip, engine, prompt="heavy rain", runtime=runtime)
    assert [(source.kind, source.prompted) for source in track.sources] == [("rain", True)]
    assert get_samples(track, 0.2, 1.5).reshape(13, -1).std(1).min() > 0.003


@pytest.mark.parametrize(
    ("prompt", "expected_classes", "expected_unvoiced"),
    [
        ("rain", {"dog", "sheep", "rain"}, []),
        ("two cats and a sea lion", {"cat", "sea lion"}, []),
        ("no dog", {"sheep"}, []),
        ("without dogs or sheep", set(), []),
        ("quarterly tax returns", {"dog", "sheep"}, ["quarterly tax returns"]),
        ("a snake", set(), ["snake"]),
    ],
)
def test_prompt_changes_the_sources(runtime, video, prompt, expected_classes, expected_unvoiced):
    track = avdemo.generate_sound(avdemo.load(video.path, start=1, end=3), prompt=prompt, runtime=runtime)
    assert set(get_spans(track)) == expected_classes
    assert track.unvoiced == expected_unvoiced
    assert all(name in track.describe() for name in expected_unvoiced)


@pytest.mark.slow
def test_real_models_give_an_unlisted_thing_a_sound(real_runtime):
    photo = avdemo.load(EXAMPLES / "cow.jpg")
    track = avdemo.generate_sound(
        photo, prompt="a hovercraft, quarterly tax returns, no ambience", runtime=real_runtime
    )
    assert [(cue.label, cue.description) for cue in track.cues] == [("a hovercraft", "a hovercraft")]
    assert track.unvoiced == ["quarterly tax returns"]
    assert track.samples.any()
    assert np.array_equal(
        avdemo.generate_sound(photo, cues=track.cues, runtime=real_runtime).stereo, track.stereo
    )


def test_detection_threshold_is_read_from_the_saved_config(runtime, photos, tmp_path):
    model = runtime.load_model(PromptEmbeddings)
    strict_model = PromptEmbeddings(replace(model.config, min_source_logit=1000.0))
    strict_model.load_state_dict(model.state_dict())
    strict_model.save(tmp_path / PromptEmbeddings.get_file_name(), runtime.encoders)
    strict_runtime = create_fake_runtime(tmp_path / "cache", tmp_path)
    assert get_spans(avdemo.generate_sound(photos, runtime=strict_runtime)) == {}


def test_detection_uses_the_logit_bias_of_the_encoder(isolated_runtime, photos):
    isolated_runtime.encoders.image.logit_bias = -1000.0
    assert avdemo.generate_sound(photos, runtime=isolated_runtime).sources == []


def test_saved_files_have_the_audio_summary_and_credits(library_track, tmp_path):
    library_track.save(tmp_path, video="none")
    with wave.open(str(tmp_path / "foley.wav")) as audio:
        assert audio.getframerate() == MEDIA_SAMPLE_RATE
        assert audio.getnchannels() == 2
        assert audio.getnframes() == len(library_track.samples)
    summary = json.loads((tmp_path / "result.json").read_text())
    assert summary.items() >= {"task": "foley", "method": "library", "seed": 0}.items()
    credits_text = (tmp_path / "credits.txt").read_text()
    assert library_track.credits
    for recording in library_track.credits:
        assert recording.author in credits_text
        assert recording.licence in credits_text


@pytest.mark.parametrize(
    ("mode", "min_correlation", "has_original_audio"), [("replace", 0.95, False), ("mix", 0.5, True)]
)
def test_saved_video_keeps_its_frames_and_has_the_track(
    library_track, video, tmp_path, mode, min_correlation, has_original_audio
):
    library_track.save(tmp_path, video=mode)
    saved_video = avdemo.load(tmp_path / "foley.mp4")
    assert saved_video.duration == pytest.approx(video.duration, abs=0.03)
    for saved_frame, frame in zip(saved_video.frames(), video.frames(), strict=True):
        assert np.array_equal(saved_frame.pixels, frame.pixels)
    assert (
        np.corrcoef(saved_video.sound(MEDIA_SAMPLE_RATE, 0, 4), get_samples(library_track, 0, 4))[0, 1]
        > min_correlation
    )
    assert (saved_video.sound(MEDIA_SAMPLE_RATE, 5, 6).std() > 0.03) == has_original_audio


def test_photos_are_saved_as_a_video_as_long_as_the_track(runtime, photos, tmp_path):
    avdemo.generate_sound(photos, length=1.25, runtime=runtime).save(tmp_path)
    assert avdemo.load(tmp_path / "foley.mp4").duration == pytest.approx(2.5, abs=0.025)


def test_saving_without_video_removes_the_previous_video(library_track, tmp_path):
    library_track.save(tmp_path)
    library_track.save(tmp_path, video="none", overwrite=True)
    assert not (tmp_path / "foley.mp4").exists()


def test_saving_never_overwrites_the_input(runtime, video, tmp_path):
    input_path = tmp_path / "foley.mp4"
    input_path.write_bytes(video.path.read_bytes())
    track = avdemo.generate_sound(avdemo.load(input_path), runtime=runtime)
    with pytest.raises(avdemo.InputError, match="overwrite"):
        track.save(tmp_path)
    assert input_path.read_bytes() == video.path.read_bytes()


def test_unknown_video_mode_raises_input_error(library_track, tmp_path):
    with pytest.raises(avdemo.InputError, match="video must be one of replace, mix, none, got 'both'"):
        library_track.save(tmp_path, video="both")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"engine": "tape"}, "engine must be one of library, im2wav, got 'tape'"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"length": 0}, "length must be from 0.5 .* got 0"),
        ({"length": float("nan")}, "length must be a number"),
        ({"length": 1e9}, "length must be from"),
        ({"temperature": 0}, "temperature must be from 0.1 to 2, got 0"),
        ({"guidance": 99}, "guidance must be from 0 to 10, got 99"),
        ({"prompt": "rain " * 50}, "too long"),
        ({"engine": "im2wav", "library": EXAMPLES}, "library is for the library engine"),
        ({"engine": "library", "weights": EXAMPLES}, "weights is for the im2wav engine"),
    ],
)
def test_invalid_argument_raises_input_error(runtime, photos, arguments, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.generate_sound(photos, **arguments, runtime=runtime)


def test_invalid_clips_raise_input_error(runtime, photos, video):
    for clips, message in (
        (avdemo.load(EXAMPLES / "cow.ogg"), "no picture"),
        ([video, photos[0]], "Only photos .* animals.mp4 is a video"),
        ([], "got 0 clips"),
        ("cow.jpg", "clip must be a Clip"),
    ):
        with pytest.raises(avdemo.InputError, match=message):
            avdemo.generate_sound(clips, runtime=runtime)
