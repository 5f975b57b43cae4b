"""What a request's digest depends on."""

import shutil
from dataclasses import replace

import pytest

from avdemo.batch import digest
from avdemo.batch.request import TaskRequest
from avdemo.runtime import Runtime
from avdemo.settings import Settings


@pytest.fixture
def task_request(tmp_path):
    (tmp_path / "clip.mp4").write_text("video")
    return TaskRequest("localize", tmp_path, (tmp_path / "clip.mp4",))


def test_the_digest_covers_a_librarys_subdirectories_and_metadata(tmp_path):
    library = tmp_path / "library"
    (library / "dog").mkdir(parents=True)
    (library / "dog" / "1.wav").write_text("audio")
    request = TaskRequest("generate_sound", tmp_path, run_options={"library": library})
    digests = {request.compute_digest()}
    (library / "dog").rename(library / "cat")
    digests.add(request.compute_digest())
    (library / "recordings.json").write_text("{}")
    digests.add(request.compute_digest())
    assert len(digests) == 3


def test_the_digest_covers_a_clip_sets_relative_names(tmp_path):
    def compute_digest(subdirectory):
        paths = (tmp_path / "a.mp4", tmp_path / subdirectory / "a.mp4")
        return TaskRequest("cluster_clips", tmp_path, paths).compute_digest()

    assert compute_digest("birds") != compute_digest("dogs")


def test_the_digest_covers_a_hub_repositorys_revision(task_request, monkeypatch):
    request = replace(task_request, run_options={"weights": "owner/head"})
    monkeypatch.setattr(digest, "_resolve_hub_revision", lambda repository: "first")
    first_digest = request.compute_digest()
    monkeypatch.setattr(digest, "_resolve_hub_revision", lambda repository: "second")
    assert request.compute_digest() != first_digest


def test_the_digest_covers_the_runtimes_precision_weights_and_encoders(task_request, runtime):
    runtimes = [
        Runtime(Settings()),
        Runtime(Settings(precision="float32")),
        Runtime(Settings(weights_directory=runtime.settings.weights_directory)),
        Runtime(Settings(), audio_encoder=runtime.encoders.audio),
    ]
    assert len(set(map(task_request.compute_digest, runtimes))) == len(runtimes)


def test_the_digest_ignores_the_runtimes_directories(task_request, runtime, tmp_path):
    weights_copy = shutil.copytree(runtime.settings.weights_directory, tmp_path / "weights")
    moved_settings = replace(runtime.settings, cache_directory=tmp_path, weights_directory=weights_copy)
    expected_digest = task_request.compute_digest(Runtime(runtime.settings))
    assert task_request.compute_digest(Runtime(moved_settings)) == expected_digest


def test_no_runtime_has_the_digest_of_the_default_runtime(task_request):
    assert task_request.compute_digest() == task_request.compute_digest(Runtime())
