"""Locate on each bundled example, with the real encoders."""

import pytest

import avdemo
from avdemo.ui.examples import list_examples

pytestmark = pytest.mark.slow

# In and Out points by file. The spans of 4 s are whole chunks, whose features other tests cache too.
SPANS = {
    "dog-and-sheep.mp4": ("0", "4"),
    "twin-talkers.mp4": ("0", "4"),
    "late.mp4": ("0", "4"),
    "sampler.mp4": ("0", "4"),
    "medley.mp4": ("9", "10"),
    "meadow-360.mp4": ("4", "5"),
    "horse.jpg": ("", ""),
    "cow.jpg": ("", ""),
}
DEFAULT_SPAN = ("0.5", "1.5")


@pytest.mark.parametrize("example", list_examples(), ids=lambda example: example.title)
def test_an_example_has_a_source_in_view(example, real_runtime):
    selection = example.selection
    clip = selection.load_clip(*SPANS.get(selection.path.name, DEFAULT_SPAN))
    is_in_sync = selection.path.name != "late.mp4"  # lip sync attributes its delayed speech to nobody
    result = avdemo.localize(clip, selection.prompt, synchrony=is_in_sync, runtime=real_runtime)
    assert result.boxes(int(result.present.argmax())), result.describe()
