"""Mapping HDR and wide-gamut colors to BT.709.

FFmpeg's scaler can do this for video, but takes seconds to initialize for every pass over a clip and clips
highlights. Instead, a lookup table is built once per process and applied by the `lut3d` filter.
"""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import av
import numpy as np
from av.filter import Graph
from av.filter.context import FilterContext
from av.video.reformatter import ColorPrimaries, ColorTrc

HLG = ColorTrc.ARIB_STD_B67
PQ = ColorTrc.SMPTE2084
HDR_TRANSFERS = (HLG, PQ)
REFERENCE_WHITE_NITS = 203.0  # ITU-R BT.2408
KNEE_LEVEL = 0.6  # fraction of reference white above which highlights are compressed
GAMMA = 2.4
LUT_SIZE = 49  # entries per color axis

# From linear RGB in other primaries to linear BT.709.
BT709_MATRICES: dict[int, list[list[float]]] = {
    ColorPrimaries.BT2020: [
        [1.6605, -0.5876, -0.0729],
        [-0.1246, 1.1329, -0.0083],
        [-0.0182, -0.1006, 1.1188],
    ],
    ColorPrimaries.SMPTE432: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]],
}


class ColorTags(NamedTuple):
    """ITU-T H.273 codes, which FFmpeg also uses."""

    primaries: int
    transfer: int


def needs_tone_mapping(frame: av.VideoFrame) -> bool:
    """Return whether `frame` is tagged as HDR or wide-gamut."""
    return frame.color_trc in HDR_TRANSFERS or frame.color_primaries in BT709_MATRICES


def add_tone_mapping(graph: Graph, frame: av.VideoFrame) -> FilterContext:
    """Add a filter to `graph` that maps RGB with the color tags of `frame` to BT.709, and return it."""
    with TemporaryDirectory() as directory:  # the filter accepts only a file, and reads it immediately
        lut_path = Path(directory, "table.cube")
        lut_path.write_text(_format_lut(ColorTags(frame.color_primaries, frame.color_trc)))
        return graph.add("lut3d", file=str(lut_path))


def map_to_bt709(signal: np.ndarray, tags: ColorTags) -> np.ndarray:
    """Map a nonlinear RGB `signal` (3, n) in [0, 1], encoded as `tags` specify, to BT.709 in [0, 1]."""
    linear_rgb = _linearize_signal(signal, tags.transfer)
    if tags.primaries != ColorPrimaries.BT709:  # HDR with unspecified primaries is BT.2020
        matrix = BT709_MATRICES.get(tags.primaries, BT709_MATRICES[ColorPrimaries.BT2020])
        linear_rgb = np.array(matrix, linear_rgb.dtype) @ linear_rgb
    if tags.transfer in HDR_TRANSFERS:
        # One gain for all three components preserves the hue of a highlight.
        peak = np.maximum(linear_rgb.max(axis=0), KNEE_LEVEL)
        excess = (peak - KNEE_LEVEL) / (1 - KNEE_LEVEL)
        linear_rgb *= (KNEE_LEVEL + (1 - KNEE_LEVEL) * excess / (1 + excess)) / peak
    return linear_rgb.clip(0, 1) ** (1 / GAMMA)


@cache
def _format_lut(tags: ColorTags) -> str:
    """Return the lookup table of `map_to_bt709` in the .cube format."""
    levels = np.linspace(0, 1, LUT_SIZE)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    mapped_rgb = map_to_bt709(np.stack([red, green, blue]).reshape(3, -1), tags)
    row_template = "%.4f %.4f %.4f\n" * LUT_SIZE**3
    return f"LUT_3D_SIZE {LUT_SIZE}\n" + row_template % tuple(mapped_rgb.T.ravel().tolist())


def _linearize_signal(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Return display light (3, n) relative to reference white, by the transfer functions of ITU-R BT.2100."""
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        return 10000 / REFERENCE_WHITE_NITS * ratio ** (1 / 0.1593017578125)
    if transfer == HLG:
        log_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene_light = np.where(signal <= 0.5, signal**2 / 3, log_segment)
        # The system gamma applies per component and not to luminance, as in FFmpeg's usual conversion.
        return 1000 / REFERENCE_WHITE_NITS * scene_light**1.2
    return signal**GAMMA
