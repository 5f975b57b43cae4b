"""The published parameters of the endpoints. Clients pass them by position, so a row may only grow."""

import gradio as gr
import pytest

from avdemo.registry import TASKS
from avdemo.settings import ASSETS
from avdemo.ui.endpoints import add_endpoints

EXPECTED_SIGNATURES = {
    "/localize": "clip, audio=None, start='', end='', prompt='', method='hear-the-flow', "
    "layers='heat,outline,arrows', overlay=True, audio_track=None, opacity=0.6, threshold=0.5, "
    "synchrony=True, narrow=False, source='', intermediate_map=''",
    "/moments": "clip, query, audio=None, start='', end='', senses='picture,sound', method='moment-detr', "
    "reel=True, audio_track=None, close_ups=None, speakers=None",
    "/events": "clip, start='', end='', sensitivity=0.5, titles='picture'",
    "/speakers": "clip, audio=None, start='', end='', overlay=True, audio_track=None",
    "/foley": "clip, start='', end='', engine='library', prompt='', seed=0, length=5.0, video='replace', "
    "audio_track=None, guidance=4.0, temperature=1.0, low_only=False, per_frame=True, stems=False",
    "/emotion": "clip, audio=None, start='', end='', senses='picture,sound,speech', erase_key=False, "
    "audio_track=None",
    "/match": "clip, audio=None, start='', end='', audio_track=None, offset=None",
    "/matrix": "clips, start='', end='', audio_track=None",
    "/cluster": "clips, k=0, method='cdc', seed=0, start='', end='', audio_track=None",
    "/sphere": "clip, audio=None, start='', end='', convention='ambix', audio_track=None, "
    "stage='alignment', rotation=None",
    "/explore": "game, reward='she', frames=50000, seed=0",
    "/play": "game, reward='she', seed=0",
}


@pytest.fixture(scope="module")
def schemas(runtime):
    with gr.Blocks(analytics_enabled=False) as blocks:
        add_endpoints(runtime)
    return blocks.get_api_info()["named_endpoints"]


def format_parameter(parameter):
    name = parameter["parameter_name"]
    return f"{name}={parameter['parameter_default']!r}" if parameter["parameter_has_default"] else name


@pytest.mark.parametrize("name", EXPECTED_SIGNATURES)
def test_parameters_keep_their_names_order_and_defaults(schemas, name):
    assert ", ".join(map(format_parameter, schemas[name]["parameters"])) == EXPECTED_SIGNATURES[name]


def test_every_task_has_an_endpoint(schemas):
    assert list(schemas) == [f"/{name}" for name in TASKS] == list(EXPECTED_SIGNATURES)


@pytest.mark.parametrize("name", EXPECTED_SIGNATURES)
def test_the_docs_list_the_parameters_in_order(schemas, name):
    lines = (ASSETS.parent / "docs" / "hosting.md").read_text(encoding="utf-8").splitlines()
    (row,) = (line for line in lines if line.startswith(f"| `{name}`"))
    _, *documented_names = row.split("`")[1::2]
    assert documented_names == [parameter["parameter_name"] for parameter in schemas[name]["parameters"]]
