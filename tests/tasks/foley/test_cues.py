import json
from dataclasses import replace

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from avdemo.ui.foley_takes import write_take
from tests.fakes import draw_concepts
from tests.media_factories import make_audio, make_video, synthesize_tone
from tests.scenes import MEDIA_SAMPLE_RATE

DOG_ENTRY = {"label": "dog", "start": 0.5, "end": 1.5}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """A dog for 2 s, a sheep for 1 s and a blank frame for 2 s."""
    frames = [draw_concepts("dog")] * 20 + [draw_concepts("sheep")] * 10 + [draw_concepts(None)] * 20
    return avdemo.load(make_video(tmp_path_factory.mktemp("video") / "animals.mp4", frames, 10))


@pytest.fixture(scope="module")
def track(runtime, video):
    return avdemo.generate_sound(video, seed=3, runtime=runtime)


def edit_dog(track, **changes):
    return [replace(cue, **changes) if cue.label == "dog" else cue for cue in track.cues]


def test_cues_rebuild_the_same_track(runtime, video, track):
    rebuilt_track = avdemo.generate_sound(video, cues=track.cues, runtime=runtime)
    assert np.array_equal(rebuilt_track.stereo, track.stereo)
    assert rebuilt_track.sources == track.sources


@pytest.mark.parametrize(
    "changes",
    [{"gain": 0.5}, {"pan": -1}, {"seed": 9}, {"label": "Cats"}, {"end": 0.5}, {"muted": True}, {"start": 1}],
    ids=str,
)
def test_edit_leaves_the_other_cues_unchanged(runtime, video, track, changes):
    edited_track = avdemo.generate_sound(video, cues=edit_dog(track, **changes), runtime=runtime)
    assert not np.array_equal(edited_track.stereo, track.stereo)
    for label in "sheep", "room tone":
        assert np.array_equal(edited_track.stems[label], track.stems[label])


def test_im2wav_edit_leaves_the_other_cue_unchanged(runtime, video):
    cues = [avdemo.Cue("dog", 0, 0.5), avdemo.Cue("sheep", 0.5, 1)]
    both, sheep = (
        avdemo.generate_sound(video, "im2wav", cues=part, runtime=runtime) for part in (cues, cues[1:])
    )
    assert np.array_equal(both.stems["sheep"], sheep.stems["sheep"])


def test_moved_cue_keeps_its_samples(runtime, video, track):
    moved_track = avdemo.generate_sound(video, cues=edit_dog(track, start=3, end=5), runtime=runtime)
    expected = np.roll(track.stems["dog"], 3 * MEDIA_SAMPLE_RATE, axis=1)
    assert np.array_equal(moved_track.stems["dog"], expected)


def test_gain_is_linear_and_a_full_pan_silences_the_other_channel(runtime, video):
    loud, quiet = (
        avdemo.generate_sound(video, cues=[avdemo.Cue("rain", 1, 2, gain, pan=-1)], runtime=runtime).stereo
        for gain in (0.5, 0.25)
    )
    np.testing.assert_allclose(loud, 2 * quiet, atol=1e-6)
    assert np.abs(loud[1]).max() < 1e-6 < loud[0].std()


def test_class_that_the_engine_lacks_is_reported(runtime, video):
    track = avdemo.generate_sound(video, cues=[avdemo.Cue("speech", 0, 1)], runtime=runtime)
    assert (track.sources, track.unvoiced) == ([], ["speech"])


def test_prompt_words_become_the_description(runtime, video):
    track = avdemo.generate_sound(video, prompt="a small puppy, no ambience", runtime=runtime)
    assert [(cue.label, cue.description) for cue in track.cues] == [("dog", "a small puppy")]


def test_saved_stems_add_up_to_the_mix(runtime, video, track, tmp_path):
    quiet_track = avdemo.generate_sound(
        video, cues=[replace(cue, gain=0.5) for cue in track.cues], runtime=runtime
    )
    paths = quiet_track.save(tmp_path, video="none", stems=True)
    stem_paths = [path for path in paths if path.name.startswith("stem-")]
    assert [path.name for path in stem_paths] == [
        "stem-1-dog.wav",
        "stem-2-room-tone.wav",
        "stem-3-sheep.wav",
    ]
    total = sum(avdemo.load(path).sound(MEDIA_SAMPLE_RATE) for path in stem_paths)
    np.testing.assert_allclose(total, avdemo.load(tmp_path / "foley.wav").sound(MEDIA_SAMPLE_RATE), atol=2e-4)


@pytest.mark.parametrize("options", [[], ["--engine", "im2wav", "--low-only", "--guidance", "2"]], ids=str)
def test_command_rebuilds_the_same_file_from_cues_json(runtime, tmp_path, options):
    photo_path = tmp_path / "dog.png"
    avdemo.media.write_picture(photo_path, draw_concepts("dog"))
    command = ["foley", str(photo_path), "--video", "none", "-o"]
    first, second = tmp_path / "first", tmp_path / "second"
    assert main([*command, str(first), "--length", "0.7", "--seed", "5", *options], runtime=runtime) == 0
    assert main([*command, str(second), "--cues", str(first / "dog/cues.json")], runtime=runtime) == 0
    for name in "dog/foley.wav", "dog/cues.json":
        assert (second / name).read_bytes() == (first / name).read_bytes()


def test_cues_of_a_custom_library_need_that_library(runtime, video, tmp_path):
    library = [make_audio(tmp_path / "dog.wav", synthesize_tone(1))]
    track = avdemo.generate_sound(video, library=library, runtime=runtime)
    track.save(tmp_path / "output", video="none")
    path = tmp_path / "output/cues.json"
    assert np.array_equal(
        avdemo.generate_sound(video, cues=path, library=library, runtime=runtime).stereo, track.stereo
    )
    with pytest.raises(avdemo.InputError, match="pass the same library"):
        avdemo.generate_sound(video, cues=path, runtime=runtime)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([DOG_ENTRY]).encode("utf-8-sig"),
        json.dumps({"cues": [DOG_ENTRY]}, indent=4).replace("\n", "\r\n").encode("utf-16"),
        b'[{"label": " Dog ", "start": "0.5", "end": "0:01.5", "seed": 0.0, "gain": null}]',
    ],
    ids=["list with a byte order mark", "UTF-16", "typed values"],
)
def test_edited_file_gives_the_same_cues(runtime, video, tmp_path, content):
    (tmp_path / "cues.json").write_bytes(content)
    assert avdemo.generate_sound(video, cues=tmp_path / "cues.json", runtime=runtime).cues == [
        avdemo.Cue(**DOG_ENTRY)
    ]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('[{"label": "dog",}]', "is not JSON .*line 1"),
        ('[{"label": "dog", "label": "cat"}]', "'label' occurs twice"),
        ({"sources": []}, 'no "cues" list'),
        ({"cues": [], "format": 99}, "upgrade avdemo"),
        ({"cues": [], "settings": {"guidance": 99}}, "guidance must be between 0 and 10"),
        ({"cues": [], "settings": {"library": "."}}, "'library' is not a setting"),
        ([{"label": "dog", "start": 0}], r"cues\[0\]: end is missing"),
        ([DOG_ENTRY, DOG_ENTRY | {"gian": 2}], r"cues\[1\]: 'gian' is not a field"),
        ([DOG_ENTRY | {"gain": -6}], "gain must be from 0 to 8, got -6"),
        ([DOG_ENTRY | {"start": "0,5"}], "start must be a number, got '0,5'"),
        ([DOG_ENTRY | {"end": 0.2}], "end must be after start"),
        ([DOG_ENTRY | {"start": 500, "end": 1500}], r"outside the clip \(0 to 5 s\)"),
        ([DOG_ENTRY | {"label": "sheeep"}], "did you mean 'sheep'"),
    ],
)
def test_invalid_file_raises_an_error_that_names_the_cause(runtime, video, tmp_path, document, message):
    (tmp_path / "cues.json").write_text(document if isinstance(document, str) else json.dumps(document))
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.generate_sound(video, cues=tmp_path / "cues.json", runtime=runtime)


def test_cues_cannot_be_combined_with_a_prompt(runtime, video, track):
    with pytest.raises(avdemo.InputError, match="prompt cannot be combined with cues"):
        avdemo.generate_sound(video, prompt="rain", cues=track.cues, runtime=runtime)


def test_take_that_is_patched_after_an_edit_equals_one_that_is_written_whole(runtime, video, track, tmp_path):
    edited_track = avdemo.generate_sound(
        video, cues=edit_dog(track, start=3.5, end=4.6, gain=6), runtime=runtime
    )
    patched = write_take(edited_track, tmp_path / "patched.wav", write_take(track, tmp_path / "first.wav"))
    expected = write_take(edited_track, tmp_path / "expected.wav")
    patched_samples, expected_samples = (np.fromfile(take.path, np.int16) for take in (patched, expected))
    np.testing.assert_allclose(patched_samples, expected_samples, atol=1)
    assert np.abs(patched.spectrogram.astype(int) - expected.spectrogram).max() <= 4
