"""Parts of the page that need no browser."""

import pytest
from gradio.utils import diff
from gradio_client.utils import apply_diff

from avdemo.errors import InputError
from avdemo.ui import model_card
from avdemo.ui.app import build_app
from avdemo.ui.examples import list_examples
from avdemo.ui.player import create_span_track, serialize_view


def serialize_spans(start_times):
    track = create_span_track("Spans", [(start, start + 1) for start in start_times])
    return serialize_view({"tracks": [track]})


def test_a_view_survives_diff_streaming_when_nested_lists_shrink():
    old_value = serialize_spans(range(6))
    new_value = serialize_spans([7, 8])
    assert apply_diff(old_value, diff(old_value, new_value)) == new_value


def test_a_tab_shows_only_the_summary_and_results_of_its_model_card(tmp_path, monkeypatch):
    monkeypatch.setattr(model_card, "MODEL_CARD_DIRECTORY", tmp_path)
    (tmp_path / "task.md").write_text("# Task\n\n## Summary\n\nA\n\n## Results\n\nB\n\n## Limitations\n\nC\n")
    assert model_card.read_model_card("task") == "### Summary\n\nA\n\n### Results\n\nB"


def test_a_metric_name_is_escaped_so_that_it_is_not_an_email_link():
    assert r"R1\@0.5" in model_card.read_model_card("moments")


def test_an_unknown_tab_name_is_refused(runtime):
    with pytest.raises(InputError, match=r"tab_names must be .* got \['Location'\]"):
        build_app(runtime=runtime, tab_names=["Location"])


@pytest.mark.parametrize("example", list_examples(), ids=lambda example: example.title)
def test_an_example_has_frames_and_a_way_to_locate_a_source(example):
    clip = example.selection.load_clip()
    assert clip.has_frames
    assert clip.has_audio or example.selection.prompt
