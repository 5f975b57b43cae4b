"""`avdemo warm`, and then `avdemo serve` without a network."""

import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from avdemo.cli import main
from avdemo.errors import AvdemoError
from avdemo.runtime import Runtime
from avdemo.ui import warmup
from avdemo.ui.app import build_app
from avdemo.ui.examples import list_local_clips
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE, load_animal_audio, load_animal_photo
from tests.ui.browser_actions import open_page, open_tab, select_example, wait_for_status
from tests.ui.concept_media import make_concept_video
from tests.ui.server_process import run_server

pytestmark = pytest.mark.slow

CUSTOM_MODEL_SOURCE = """
import numpy as np

def select_corner(clip, times):
    return np.tile([[1.0, 0.0], [0.0, 0.0]], (len(times), 1, 1))
"""
EXPECTED_STATUSES = {
    "Foley": "Voiced: dog",
    "Emotion": "No face is found",
    "Match": "belongs",
    "Curiosity": "scores",
    "Moments": "Type what to find",
}


@pytest.fixture
def locate_only(monkeypatch):
    monkeypatch.setattr(warmup, "build_app", lambda runtime: build_app(runtime=runtime, tab_names=["Locate"]))


def list_cached_files(cache_directory):
    return {*cache_directory.glob("features/*.npz"), *cache_directory.glob("previews/*")}


@pytest.mark.model
def test_a_warmed_clip_is_served_without_downloading_or_encoding(browser, tmp_path, monkeypatch):
    cache_directory = tmp_path / "cache"
    monkeypatch.setenv("AVDEMO_CACHE", str(cache_directory))
    # Browsers cannot play AVI, so it needs a preview too.
    path = make_video(
        tmp_path / "my dog.avi",
        [load_animal_photo("dog")] * 10,
        5,
        load_animal_audio("dog", 2),
        MEDIA_SAMPLE_RATE,
    )
    output = subprocess.check_output(
        [sys.executable, "-m", "avdemo", "warm", path, "--no-examples"], text=True
    )
    assert "Locate, Moments, Foley, Emotion, Match" in output
    assert "Ready offline" in output

    (tmp_path / "custom.py").write_text(CUSTOM_MODEL_SOURCE)
    arguments = "-m", "avdemo", "serve", "--no-browser", path.name, "--model", "custom:select_corner"
    with socket.create_server(("127.0.0.1", 0)) as mock_hub:
        mock_hub.setblocking(False)
        hub_url = f"http://127.0.0.1:{mock_hub.getsockname()[1]}"
        with (
            run_server(tmp_path, *arguments, HF_ENDPOINT=hub_url) as server_url,
            open_page(browser, server_url, lost_selection_name=path.name) as page,
        ):
            warmed_files = list_cached_files(cache_directory)
            select_example(page, "my dog")
            wait_for_status(page, "in view: dog.")
            page.get_by_label("Yours").check()
            expect(page.locator(".method-label:visible")).to_have_text("select_corner")
            for label, expected_status in EXPECTED_STATUSES.items():
                open_tab(page, label)
                wait_for_status(page, expected_status)
            page.get_by_label("Query").fill("a dog howls")
            page.keyboard.press("Enter")
            wait_for_status(page, "“a dog howls” is seen")
            assert list_cached_files(cache_directory) == warmed_files
        with pytest.raises(BlockingIOError):
            mock_hub.accept()


def test_warm_fails_and_names_a_damaged_file(runtime, locate_only, tmp_path, capsys):
    (tmp_path / "notes.mp4").write_text("not a video")
    assert main(["warm", str(tmp_path / "notes.mp4"), "--no-examples"], runtime) == 1
    output = capsys.readouterr()
    assert "notes.mp4 is damaged" in output.out
    assert "Not ready" in output.err


def test_warming_fails_if_the_cache_evicts_warmed_features(isolated_runtime, locate_only, tmp_path):
    encoders = isolated_runtime.encoders
    runtime = Runtime(
        replace(isolated_runtime.settings, feature_cache_bytes=1),
        image_encoder=encoders.image,
        audio_encoder=encoders.audio,
        sentence_encoder=encoders.sentence,
        speech_recognizer=encoders.speech,
    )
    examples = list_local_clips([make_concept_video(tmp_path / "dog.mp4", "dog", 1)])
    with pytest.raises(AvdemoError, match="raise AVDEMO_CACHE_GB"):
        list(warmup.warm_caches(examples, print, runtime))
