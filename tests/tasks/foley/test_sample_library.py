import json
import shutil

import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from avdemo.ontology.classes import SOUND_CLASSES
from avdemo.tasks.foley.recordings import Form, Recording, decode_recording
from avdemo.tasks.foley.sample_library import SHIPPED_DIRECTORY, open_library
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, synthesize_tone
from tests.scenes import EXAMPLES, load_animal_audio

NOISE = np.random.default_rng(0).normal(0, 0.1, 200_000)


@pytest.fixture(scope="module")
def shipped_recordings(runtime):
    return {recording for recordings in open_library(None, runtime).values() for recording in recordings}


@pytest.fixture(scope="module")
def library_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("library")
    (directory / "Horses").mkdir()
    make_audio(directory / "ZOOM0001.wav", synthesize_concept("dog", 2))
    make_audio(directory / "Horses" / "a.flac", synthesize_tone(1))
    make_audio(directory / "HeavyRain_03.wav", NOISE)
    make_audio(directory / "lightsaber.wav", synthesize_tone(1, 90))
    make_audio(directory / "cat, but silent.wav", np.zeros(9000))
    (directory / "sheep, but broken.wav").write_bytes(b"RIFF and no more")
    manifest = [{"file": "zoom0001.WAV", "form": "Call", "author": "Åsa"}]
    (directory / "recordings.json").write_text(json.dumps(manifest), "utf-8-sig")
    return directory


@pytest.fixture(scope="module")
def dog_photo(tmp_path_factory):
    path = tmp_path_factory.mktemp("photo") / "dog.png"
    write_picture(path, draw_concepts("dog"))
    return avdemo.load(path)


def list_file_names(recordings):
    return [recording.path.name for recording in recordings]


def test_shipped_library_covers_100_ontology_classes(runtime):
    classes = set(open_library(None, runtime))
    assert len(classes) >= 100
    assert classes <= set(SOUND_CLASSES)


def test_shipped_library_indexes_every_file(shipped_recordings):
    assert {recording.path for recording in shipped_recordings} == set(SHIPPED_DIRECTORY.rglob("*.opus"))


def test_shipped_library_is_under_11_megabytes():
    assert sum(path.stat().st_size for path in SHIPPED_DIRECTORY.rglob("*.*")) < 11e6


def test_shipped_recordings_are_credited_and_freely_licensed(shipped_recordings):
    for recording in shipped_recordings:
        assert recording.form
        assert recording.author
        assert recording.source
        assert recording.licence_url or recording.licence in ("CC0", "Public domain", "MIT")
        assert "NC" not in recording.licence


@pytest.mark.parametrize(
    ("sound_class", "file_name"),
    [
        pytest.param("rain", "HeavyRain_03.wav", id="file name"),
        pytest.param("horse", "a.flac", id="directory name"),
        pytest.param("dog", "ZOOM0001.wav", id="audio"),
        pytest.param("lightsaber", "lightsaber.wav", id="custom class"),
    ],
)
def test_file_is_classified_by_name_directory_or_audio(runtime, library_directory, sound_class, file_name):
    assert list_file_names(open_library(library_directory, runtime)[sound_class]) == [file_name]


def test_real_classifier_labels_unnamed_recordings(real_runtime, tmp_path):
    make_audio(tmp_path / "ZOOM0001.wav", load_animal_audio("dog", 2))
    shutil.copy(EXAMPLES / "cow.ogg", tmp_path / "0002.ogg")
    library = open_library(tmp_path, real_runtime)
    assert list_file_names(library["dog"]) == ["ZOOM0001.wav"]
    assert list_file_names(library["cow"]) == ["0002.ogg"]


def test_generic_file_name_is_not_a_class(runtime, library_directory):
    assert "zoom" not in open_library(library_directory, runtime)


def test_unusable_files_are_skipped_and_logged(runtime, library_directory, caplog):
    assert not {"cat", "sheep"} & set(open_library(library_directory, runtime))
    assert caplog.text.count("Left out") == 2


def test_reopening_a_library_calls_no_encoder(isolated_runtime, library_directory):
    open_library(library_directory, isolated_runtime)
    batch_sizes = isolated_runtime.encoders.audio.batch_sizes
    assert batch_sizes
    batch_sizes.clear()
    open_library(library_directory, isolated_runtime)
    assert batch_sizes == []


def test_track_credits_the_recordings_of_a_custom_library(runtime, library_directory, dog_photo):
    track = avdemo.generate_sound(dog_photo, library=library_directory, runtime=runtime)
    assert list_file_names(track.credits) == ["ZOOM0001.wav"]
    assert "Åsa" in track.format_credits()


def test_prompt_can_request_a_custom_class(runtime, library_directory, dog_photo):
    track = avdemo.generate_sound(
        dog_photo, prompt="a lightsaber", library=library_directory, runtime=runtime
    )
    assert [source.kind for source in track.sources] == ["lightsaber"]


def test_class_missing_from_the_library_is_reported_and_silent(runtime, library_directory, dog_photo):
    track = avdemo.generate_sound(
        dog_photo, library=[library_directory / "HeavyRain_03.wav"], runtime=runtime
    )
    assert track.sources == []
    assert track.unvoiced == ["dog"]
    assert not track.samples.any()


@pytest.mark.parametrize(("name", "message"), [("missing", "not a directory"), (".", "no sound")])
def test_missing_or_empty_directory_raises_input_error(runtime, tmp_path, name, message):
    with pytest.raises(avdemo.InputError, match=message):
        open_library(tmp_path / name, runtime)


def test_malformed_manifest_raises_input_error(runtime, tmp_path):
    make_audio(tmp_path / "dog.wav", synthesize_tone(1))
    (tmp_path / "recordings.json").write_text("{")
    with pytest.raises(avdemo.InputError, match="not a JSON list"):
        open_library(tmp_path, runtime)


@pytest.mark.parametrize(
    ("expected_form", "samples"),
    [
        (Form.bed, NOISE),
        (Form.hit, np.pad(NOISE * np.exp(-np.arange(len(NOISE)) / 3000), (30_000, 0))),
        (Form.call, NOISE[:70_000] * np.hanning(70_000)),
    ],
)
def test_form_is_inferred_from_the_envelope(tmp_path, expected_form, samples):
    recording = Recording(make_audio(tmp_path / "effect.wav", samples))
    assert decode_recording(recording).form is expected_form
