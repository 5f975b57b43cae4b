"""A new task is one package, here toy_tasks/brightness, and one name in the registry."""

from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import gradio as gr
import numpy as np
import pytest

import avdemo.tasks
from avdemo import registry
from avdemo.bench.api import format_benchmark_flags
from avdemo.cli import main
from avdemo.ui.endpoints import add_endpoints
from tests.media_factories import make_video

TOY_TASKS_DIRECTORY = Path(__file__).with_name("toy_tasks")


@pytest.fixture(autouse=True)
def register_toy_task(monkeypatch):
    monkeypatch.setattr(avdemo.tasks, "__path__", [*avdemo.tasks.__path__, str(TOY_TASKS_DIRECTORY)])
    with ExitStack() as stack:
        for table in (registry.TASKS, registry.BENCHMARKS):
            stack.enter_context(patch.dict(table))
        registry.register_package("brightness")
        yield


@pytest.fixture(autouse=True)
def video_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").mkdir()
    return make_video(tmp_path / "clips" / "black.mp4", [np.zeros((32, 32, 3), np.uint8)] * 3)


def test_the_task_has_a_command_with_validated_options(capsys):
    make_video(Path("white.mp4"), [np.full((32, 32, 3), 255, np.uint8)] * 3)
    assert main(["brightness", "white.mp4", "--gain", "0.2"]) == 0
    assert capsys.readouterr().out == "white.mp4: The brightness is 51. Saved in results/white\n"
    assert main(["brightness", "white.mp4", "--gain", "11"]) == 1
    assert capsys.readouterr().err == "avdemo: --gain must be between 0 and 10, got 11.0.\n"


def test_the_tasks_batch_resumes(video_path, capsys):
    assert main(["brightness", "clips"]) == 0
    make_video(video_path.with_stem("gray"), [np.full((32, 32, 3), 100, np.uint8)] * 3)
    assert main(["brightness", "clips"]) == 0
    assert "1 done, 1 done before." in capsys.readouterr().out


def test_the_task_has_an_endpoint(video_path, runtime):
    with gr.Blocks(analytics_enabled=False) as app:
        add_endpoints(runtime)
    parameters = app.get_api_info()["named_endpoints"]["/brightness"]["parameters"]
    defaults = {parameter["parameter_name"]: parameter["parameter_default"] for parameter in parameters}
    assert defaults["gain"] == 1
    (handle_request,) = (function.fn for function in app.fns.values() if function.api_name == "brightness")
    *_, (summary, file_paths) = handle_request(*(defaults | {"clip": str(video_path)}).values())
    assert summary["request"]["answer"] == "The brightness is 0."
    assert [Path(path).name for path in file_paths] == ["brightness.csv", "result.json"]


def test_the_task_has_a_benchmark_case(video_path, runtime, capsys):
    assert format_benchmark_flags("brightness") == ["--gain=2"]
    assert main(["bench", str(video_path), "--task", "brightness", "--quick"], runtime) == 0
    assert (
        "| Clip      | Length (s) | Cold (s) | Cached (s) | Export (s) | Peak (GB) |"
        in capsys.readouterr().out
    )
