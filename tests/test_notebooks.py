"""Results in a notebook, the public embeddings, and the tutorial."""

import base64
import json
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import avdemo
from avdemo.settings import ASSETS
from tests.fakes import draw_concepts
from tests.ui.concept_media import make_concept_video

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
MARKUP_NAME = "<b>$dog$.mp4"
TASKS = {
    "localize": lambda clips, runtime: avdemo.localize(clips[0], runtime=runtime),
    "moments": lambda clips, runtime: avdemo.find_moments(clips[0], "a dog", runtime=runtime),
    "events": lambda clips, runtime: avdemo.split_events(clips[0], runtime=runtime),
    "speakers": lambda _, runtime: avdemo.track_speakers(
        avdemo.load(ASSETS / "examples/talker.mp4", end=3), runtime=runtime
    ),
    "foley": lambda clips, runtime: avdemo.generate_sound(clips[0], runtime=runtime),
    "emotion": lambda clips, runtime: avdemo.read_emotion(clips[0], runtime=runtime),
    "match": lambda clips, runtime: avdemo.check_match(clips[0], runtime=runtime),
    "matrix": lambda clips, runtime: avdemo.match_clips(clips, runtime=runtime),
    "cluster": lambda clips, runtime: avdemo.cluster_clips(clips, runtime=runtime),
    "sphere": lambda _, runtime: avdemo.map_sphere(
        avdemo.load(ASSETS / "examples/meadow-360.mp4", end=2), runtime=runtime
    ),
    "episode": lambda _, runtime: avdemo.play_game("breakout", "random", runtime=runtime),
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    names = {"dog": MARKUP_NAME, "sheep": "sheep.mp4", "horse": "horse.mp4", "rain": "rain.mp4"}
    return [avdemo.load(make_concept_video(directory / name, concept, 2)) for concept, name in names.items()]


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_a_result_has_a_playable_preview_a_figure_and_plain_records(task, clips, runtime, tmp_path):
    result = TASKS[task](clips, runtime)
    markup = result._repr_html_()
    assert "<b>" not in markup
    (tmp_path / "preview.mp4").write_bytes(base64.b64decode(re.search('video/mp4;base64,(.*?)"', markup)[1]))
    preview = avdemo.load(tmp_path / "preview.mp4")
    assert preview.playable
    assert preview.has_audio
    assert result.plot()._repr_png_().startswith(b"\x89PNG")
    records = json.loads(json.dumps(result.to_records()))
    assert records
    assert all(record.keys() == records[0].keys() for record in records)


def test_a_photo_is_displayed_as_an_image(runtime):
    result = avdemo.localize(avdemo.load(draw_concepts("dog")), "dog", runtime=runtime)
    assert "data:image/jpeg" in result._repr_html_()
    assert result.plot().axes[0].get_ylabel() == "dog"


def test_frames_and_texts_share_an_embedding_space(clips, runtime):
    texts = avdemo.embed_texts(["sheep", "dog"], runtime=runtime)
    video = avdemo.embed_clip(clips[0], runtime=runtime)
    photo = avdemo.embed_clip(avdemo.load(draw_concepts("sheep")), runtime=runtime)
    assert (np.vstack([photo.frames, video.frames[:1]]) @ texts.T).argmax(1).tolist() == [0, 1]
    assert video.audio_times.tolist() == [0.25, 0.75, 1.25, 1.75]
    assert (len(video.audio), len(photo.audio)) == (4, 0)


@pytest.mark.model
@pytest.mark.slow
def test_the_tutorial_runs():
    notebook = nbformat.read(DOCS_DIRECTORY / "tutorial.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": DOCS_DIRECTORY}}).execute()
    outputs = [
        output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output
    ]
    assert "<video" in outputs[0]["text/html"]
    assert "image/png" in outputs[1]
    assert "dog" in outputs[-1]["text/plain"]
