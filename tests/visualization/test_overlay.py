from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo import InputError, Look
from avdemo.visualization.overlay import SourceRegion, draw_overlay

ZERO_FLOW = np.zeros((18, 32, 2), np.float16)
ZERO_HEATMAP = np.zeros((36, 64), np.float32)


def find_center(mask):
    rows, columns = np.nonzero(mask)
    return (columns.min() + columns.max() + 1) / 2, (rows.min() + rows.max() + 1) / 2


def create_regions(heatmap):
    return [SourceRegion("dog", "#56b4e9", heatmap, (0, 0))]


def draw_rightward_flow(layer):
    """Draw motion in one cell, which is centered on x = 660 and y = 340."""
    flow = ZERO_FLOW.copy()
    flow[8, 16] = 0.5, 0
    return draw_overlay(np.zeros((720, 1280, 3), np.uint8), [], flow, Look((layer,)))


@given(
    width=st.integers(200, 700),
    height=st.integers(200, 700),
    column=st.integers(4, 52),
    row=st.integers(4, 24),
    layer=st.sampled_from(["heat", "outline"]),
)
def test_heatmap_and_contour_align_with_their_cells_at_any_size(width, height, column, row, layer):
    pixels = np.zeros((height, width, 3), np.uint8)
    heatmap = ZERO_HEATMAP.copy()
    heatmap[row : row + 8, column : column + 8] = 1
    with patch("avdemo.visualization.overlay.draw_labels"):
        overlay = draw_overlay(pixels, create_regions(heatmap), ZERO_FLOW, Look((layer,)))
    expected = ((column + 4) / 64 * width, (row + 4) / 36 * height)
    assert find_center(overlay.max(2) > 20) == pytest.approx(expected, abs=2)
    assert not pixels.any()


def test_a_negligible_heatmap_and_zero_flow_leave_the_frame_unchanged():
    pixels = np.random.default_rng(0).integers(0, 256, (90, 160, 3), np.uint8)
    look = Look(("heat", "outline", "flow", "arrows"), threshold=0.05)
    assert np.array_equal(draw_overlay(pixels, create_regions(ZERO_HEATMAP + 0.02), ZERO_FLOW, look), pixels)


def test_rightward_flow_is_red():
    red, green, blue = draw_rightward_flow("flow")[340, 660]
    assert red > 100
    assert green == blue == 0


def test_an_arrow_is_centered_on_its_cell_and_points_along_the_flow():
    arrow_mask = draw_rightward_flow("arrows").max(2) > 100
    assert find_center(arrow_mask) == pytest.approx((660, 340), abs=2)
    assert arrow_mask[:, 660:].sum() > 1.5 * arrow_mask[:, :660].sum()  # the arrowhead has more pixels


@pytest.mark.parametrize(
    ("name", "value", "value_text"),
    [
        ("layers", ("fog",), "fog"),
        ("opacity", 60, "60"),
        ("threshold", float("nan"), "nan"),
        ("intermediate_map", "depth", "depth"),
        ("colors", {"dog": "red"}, "red"),
    ],
)
def test_an_invalid_look_is_rejected_with_the_parameter_and_value(name, value, value_text):
    with pytest.raises(InputError, match=f"^{name} must .*, got .*{value_text}"):
        Look(**{name: value})
