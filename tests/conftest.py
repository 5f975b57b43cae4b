import json
from dataclasses import replace

import pytest
from hypothesis import settings

from avdemo.models.hub import HubModel
from avdemo.runtime import Runtime
from avdemo.settings import Settings
from tests.fakes import create_fake_runtime, write_fake_weights
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE, synthesize_impact_clip

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_runtime" in item.fixturenames:
            item.add_marker("model")
        if "browser" in item.fixturenames:
            item.add_marker("browser")


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory, worker_id):
    """An empty cache that this run's processes share, so that each example is encoded once."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AVDEMO_CACHE", str(directory))
        patch.setenv("AVDEMO_DOWNLOAD_EXAMPLES", "0")
        yield directory


@pytest.fixture(autouse=True)
def forbid_unmarked_hub_models(request, monkeypatch):
    """Keep `make test-fast` free of downloads."""
    if not request.node.get_closest_marker("model"):
        message = "This test loads a Hub model: pass a fake runtime, or use the real_runtime fixture."
        monkeypatch.setattr(HubModel, "download_files", lambda self: pytest.fail(message))


@pytest.fixture(scope="session")
def fake_weights_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fake-weights")
    write_fake_weights(directory)
    return directory


@pytest.fixture(scope="session")
def runtime(cache_directory, fake_weights_directory):
    """Fake encoders with the shared cache."""
    return create_fake_runtime(cache_directory, fake_weights_directory)


@pytest.fixture
def isolated_runtime(tmp_path_factory, fake_weights_directory):
    """New fake encoders with an empty cache, for tests that count encoder calls."""
    return create_fake_runtime(tmp_path_factory.mktemp("cache"), fake_weights_directory)


@pytest.fixture(scope="session")
def real_runtime(cache_directory):
    """The Hub encoders and shipped weights. float32 gives the same results on every processor."""
    return Runtime(replace(Settings.from_environment(), device="cpu", precision="float32"))


@pytest.fixture(autouse=True)
def shorten_validation(monkeypatch):
    """Otherwise validation would take most of a training run of a few steps."""
    monkeypatch.setattr("avdemo.training.trainer.VALIDATION_BATCHES", 4)


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """A directory to train on: five videos, a sixth marked as test, a damaged file and one without audio."""
    directory = tmp_path_factory.mktemp("videos")
    for seed in range(6):
        frames, sound = synthesize_impact_clip(4, seed)
        make_video(directory / f"{seed}.mp4", frames, sound=sound, rate=MEDIA_SAMPLE_RATE)
    (directory / "broken.mp4").write_text("not a video")
    make_video(directory / "mute.mp4", frames)
    (directory / "manifest.jsonl").write_text(json.dumps({"file": "5.mp4", "split": "test"}))
    return directory
