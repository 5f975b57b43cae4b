"""The endpoints, called through gradio_client on the fake-encoder server."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from gradio_client import handle_file
from gradio_client.exceptions import AppError

import avdemo
from avdemo.media import write_picture
from avdemo.registry import TASKS
from avdemo.settings import ASSETS
from avdemo.ui.examples import EXAMPLES_DIRECTORY
from avdemo.ui.limits import SPACE_LIMITS
from tests.fakes import draw_concepts
from tests.media_factories import make_audio
from tests.ui.concept_media import make_concept_video
from tests.ui.endpoint_actions import TIMEOUT_SECONDS, create_client, has_started, submit_long_job, wait_until

pytestmark = pytest.mark.slow

CLIP_NAMES = ["dog.mp4", "sheep.mp4", "horse.jpg"]
# By endpoint: its arguments, with files by name, a non-empty key of its result, and one of its files.
REQUESTS = {
    "localize": ({"clip": "dog.mp4", "overlay": False}, "heard", "maps.npz"),
    "moments": ({"clip": "dog.mp4", "query": "a dog", "reel": False}, "moments", "moments.edl"),
    "events": ({"clip": "dog.mp4"}, "events", "events.vtt"),
    "speakers": ({"clip": "twin-talkers.mp4", "end": "1"}, "people", "speakers.mp4"),
    "foley": ({"clip": "horse.jpg", "length": 1, "video": "none"}, "sources", "foley.wav"),
    "emotion": ({"clip": "dog.mp4"}, "label", "emotion.csv"),
    "match": ({"clip": "dog.mp4", "offset": 0.4}, "probability", "corrected.mp4"),
    "matrix": ({"clips": CLIP_NAMES}, "best_pictures", "matrix.csv"),
    "cluster": ({"clips": CLIP_NAMES, "k": 2}, "clusters", "clusters.csv"),
    "sphere": ({"clip": "meadow-360.mp4", "end": "1", "rotation": 30}, "sources", "corrected.mp4"),
    "explore": ({"game": "breakout", "reward": "random", "frames": 500}, "episode", "curves.png"),
    "play": ({"game": "breakout", "reward": "random"}, "episode", "episode.mp4"),
}
INVALID_REQUESTS = [
    ("match", {"clip": "text.mp4"}, "text.mp4 is damaged"),
    ("cluster", {"clips": ["text.mp4", "text.mp4"]}, "None of the 2 files"),
    ("localize", {"clip": None}, "No clip was sent"),
    ("localize", {"clip": "dog.mp4", "method": "best"}, "method must be one of"),
    ("moments", {"clip": "dog.mp4", "query": " "}, "query"),
    ("emotion", {"clip": "long.wav"}, "limit of 10 minutes"),
    ("emotion", {"clip": "long.wav", "start": "soon"}, "soon is not a time"),
    ("match", {"clip": "dog.mp4", "audio_track": 2}, "audio_track"),
    ("match", {"clip": "dog.mp4", "offset": 99}, "offset must be shorter"),
    ("sphere", {"clip": "dog.mp4"}, "dog.mp4"),
    ("explore", {"game": "qbert", "frames": 10**6}, "limit of 500,000"),
    ("play", {"game": "qbert", "seed": "many"}, "seed must be an integer, got 'many'"),
]


@pytest.fixture(scope="module")
def client(server_url, tmp_path_factory):
    with closing(create_client(server_url, tmp_path_factory.mktemp("downloads"))) as client:
        yield client


@pytest.fixture(scope="module")
def submit_request(client, tmp_path_factory):
    """A function that submits a request, in which `clip` and `clips` name this fixture's files."""
    directory = tmp_path_factory.mktemp("inputs")
    make_concept_video(directory / "dog.mp4", "dog", 3)
    make_concept_video(directory / "sheep.mp4", "sheep", 2)
    write_picture(directory / "horse.jpg", draw_concepts("horse"))
    make_audio(directory / "long.wav", np.zeros(700 * 1000, np.float32), 1000)
    (directory / "text.mp4").write_text("not a video")
    example_paths = [EXAMPLES_DIRECTORY / name for name in ("meadow-360.mp4", "twin-talkers.mp4")]
    paths = {path.name: path for path in (*directory.iterdir(), *example_paths)}

    def submit_with_files(name, arguments):
        arguments = dict(arguments)
        if arguments.get("clip"):
            arguments["clip"] = handle_file(paths[arguments["clip"]])
        if "clips" in arguments:
            arguments["clips"] = [handle_file(paths[file_name]) for file_name in arguments["clips"]]
        return client.submit(**arguments, api_name=f"/{name}")

    return submit_with_files


@pytest.fixture
def long_jobs(server_url):
    """Six long jobs of another client, once the two over its quota have been refused."""
    with closing(create_client(server_url)) as other_client:
        jobs = [submit_long_job(other_client) for _ in range(SPACE_LIMITS.max_jobs_per_session + 2)]
        wait_until(lambda: count_active_jobs(jobs) == SPACE_LIMITS.max_jobs_per_session)
        wait_until(lambda: any(map(has_started, jobs)))
        yield jobs
        for job in jobs:
            job.cancel()


def count_active_jobs(jobs):
    return sum(not job.done() for job in jobs)


@pytest.mark.parametrize("name", TASKS)
def test_an_endpoint_returns_its_summary_and_files(submit_request, cache_directory, name):
    arguments, expected_key, expected_file_name = REQUESTS[name]
    summary, files = submit_request(name, arguments).result(TIMEOUT_SECONDS)
    paths_by_name = {Path(file).name: Path(file) for file in files}
    assert summary[expected_key]
    assert paths_by_name[expected_file_name].stat().st_size > 0
    assert json.loads(paths_by_name["result.json"].read_text()) == summary
    assert str(cache_directory) not in json.dumps(summary)
    assert str(ASSETS) not in json.dumps(summary)


def test_a_set_of_uploads_is_exported_under_the_users_file_names(submit_request):
    _, files = submit_request("matrix", {"clips": CLIP_NAMES}).result(TIMEOUT_SECONDS)
    table_path = next(Path(file) for file in files if file.endswith("matrix.csv"))
    assert next(csv.reader(table_path.read_text(encoding="utf-8-sig").splitlines())) == ["sound", *CLIP_NAMES]


def test_concurrent_clients_with_equal_file_names_get_separate_results(server_url, tmp_path):
    concepts = ["dog", "horse"]

    def localize_concept(concept):
        """Return the label that was heard, and the concept that the exported video shows."""
        clip = handle_file(make_concept_video(tmp_path / concept / "clip.mp4", concept, 1))
        with closing(create_client(server_url, tmp_path / concept)) as client:
            summary, files = client.predict(clip, opacity=0, api_name="/localize")
        pixels = next(avdemo.load(files[0]).frames()).pixels.astype(int)
        errors = {name: np.abs(pixels - draw_concepts(None, name, None)).mean() for name in concepts}
        return summary["heard"][0]["label"], min(errors, key=errors.get)

    with ThreadPoolExecutor() as executor:
        assert list(executor.map(localize_concept, concepts)) == [("dog", "dog"), ("horse", "horse")]


def test_files_outside_the_allowed_directories_are_forbidden(server_url, cache_directory, tmp_path):
    (tmp_path / "private.txt").touch()
    for path in (
        ASSETS / "weights" / "lvs.safetensors",
        tmp_path / "private.txt",
        next((cache_directory / "features").iterdir()),
        cache_directory / "sessions",
    ):
        with pytest.raises(HTTPError, match="403"):
            urlopen(f"{server_url}/gradio_api/file={path}")


def test_a_url_is_refused_as_input(client, server_url):
    with pytest.raises(AppError, match="URLs are not opened"):
        client.predict(handle_file(f"{server_url}/favicon.ico"), api_name="/emotion")


def test_one_clients_long_jobs_block_neither_validation_nor_another_client(submit_request, long_jobs):
    refused_job = next(job for job in long_jobs if job.done())
    assert "session already has 4 jobs" in str(refused_job.exception())
    for name, arguments, expected_message in INVALID_REQUESTS:
        with pytest.raises(AppError, match=expected_message):
            submit_request(name, arguments).result(TIMEOUT_SECONDS)

    waiting_job = submit_request("events", {"clip": "dog.mp4"})
    wait_until(waiting_job.outputs)
    first_update, _ = waiting_job.outputs()[0]
    # The server's preloading of an encoder may be the second job.
    assert first_update["status"] in ("Waiting for 1 other job", "Waiting for 2 other jobs")
    next(filter(has_started, long_jobs)).cancel()
    summary, _ = waiting_job.result(TIMEOUT_SECONDS)
    assert summary["events"]
