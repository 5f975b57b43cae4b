"""A library given as a list of files, each in a directory of its own, as uploads are."""

import json

import numpy as np
import pytest

from avdemo import InputError
from avdemo.tasks.foley.sample_library import open_library
from tests.media_factories import make_audio, synthesize_tone


@pytest.fixture
def create_upload(tmp_path_factory):
    def create_file(name, content):
        path = tmp_path_factory.mktemp("upload") / name
        if isinstance(content, str):
            path.write_text(content)
        else:
            make_audio(path, content)
        return path

    return create_file


@pytest.mark.parametrize("listed_name", ["dog.wav", "DOG.wav", "dog!.wav"])
def test_listed_manifest_credits_the_other_files(runtime, create_upload, listed_name):
    manifest = create_upload("recordings.json", json.dumps([{"file": listed_name, "licence": "CC BY 4.0"}]))
    library = open_library([manifest, create_upload("dog.wav", synthesize_tone(1))], runtime)
    assert library["dog"][0].licence == "CC BY 4.0"
    assert library.rejections == []


def test_each_rejected_file_is_named(runtime, create_upload):
    files = [
        create_upload("dog.wav", synthesize_tone(1)),
        create_upload("cat.wav", np.zeros(9000)),
        create_upload("sheep.wav", "RIFF"),
    ]
    library = open_library(files, runtime)
    assert [*library] == ["dog"]
    assert "cat.wav is silent" in library.describe_rejections()
    assert "sheep.wav" in library.describe_rejections()


def test_broken_file_is_rejected_even_if_the_manifest_gives_its_class(runtime, create_upload):
    manifest = create_upload("recordings.json", json.dumps([{"file": "1.wav", "kind": "cat"}]))
    library = open_library(
        [manifest, create_upload("1.wav", "RIFF"), create_upload("dog.wav", synthesize_tone(1))], runtime
    )
    assert [*library] == ["dog"]


def test_error_for_a_library_without_a_usable_file_names_every_file(runtime, create_upload):
    with pytest.raises(InputError, match=r"cat\.wav is silent.*sheep\.wav"):
        open_library([create_upload("cat.wav", np.zeros(9000)), create_upload("sheep.wav", "RIFF")], runtime)


def test_error_for_a_malformed_manifest_omits_the_upload_directory(runtime, create_upload):
    with pytest.raises(InputError, match=r"^recordings\.json is not a JSON list"):
        open_library(
            [create_upload("recordings.json", "{"), create_upload("dog.wav", synthesize_tone(1))], runtime
        )
