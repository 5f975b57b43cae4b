"""The player component, which every tab has, and functions that build parts of its `View`."""

import json
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import gradio as gr
import numpy as np
from pydantic_core import to_json

from avdemo.features.base import get_analysis_rate
from avdemo.features.dense_video import CHUNK_SECONDS
from avdemo.media import Clip, encode_jpeg, load
from avdemo.media.equirectangular import Panorama
from avdemo.ui import session_files
from avdemo.ui.jobs import JobContext
from avdemo.ui.view import Card, Overlay, Track, View
from avdemo.visualization.map_scales import MAP_SCALES
from avdemo.visualization.overlay import OVERLAY_CONSTANTS, Look
from avdemo.visualization.spectrogram import Spectrogram

BROWSER_DIRECTORY = Path(__file__).with_name("browser")
# The scripts are concatenated into one scope, in which player.js is the body of `createPlayer`.
SCRIPT_NAMES = (
    "dom",
    "overlay",
    "timeline",
    "source_labels",
    "source_tracks",
    "sources",
    "intermediate_maps",
    "cards",
    "takes",
    "cue_lanes",
    "cue_editor",
    "prediction",
    "people",
    "lag_scores",
    "match_matrix",
    "cluster_map",
    "camera",
    "beam",
    "sphere",
    "charts",
    "downloads",
)
STYLESHEET_NAMES = (
    "player",
    "sources",
    "people",
    "cue_editor",
    "match_matrix",
    "cluster_map",
    "sphere",
    "charts",
)
PLAYER_TEMPLATE = (
    '<div class="player-pair"><div class="comparison-bar-host"></div>'
    '<div class="pinned-host"></div><div class="player-host"></div></div>'
)
PREVIEW_STATUS = "Preparing a copy that the browser can play"
FIRST_PREVIEW_SECONDS = 8
PREVIEW_GROWTH_FACTOR = 4
# A partial preview is at most this fraction of the clip, so that all of them add under 50% to the time.
MAX_PARTIAL_PREVIEW_FRACTION = 1 / 3
MAX_CURVE_POINTS = 1000
SPECTROGRAM_SAMPLE_RATE = 48_000
SPECTROGRAM_SIZE = 640, 240
SPECTROGRAM_JPEG_QUALITY = 90
CHUNK_COMPRESSION_LEVEL = 1  # the fastest
ANCHOR_QUANTIZATION_SCALE = 10_000  # the int16 value of the frame's width or height
FLOW_QUANTIZATION_SCALE = 1000  # the int16 value of a speed of one frame length per second


def read_browser_file(name: str) -> str:
    return (BROWSER_DIRECTORY / name).read_text(encoding="utf-8")


def create_player(
    name: str, export_caption: str, has_overlay_controls: bool, empty_text: str, overlay_style: Look
) -> gr.HTML:
    """See `TabController.add_player`. The element's ID is NAME-player."""
    settings = {
        **OVERLAY_CONSTANTS,
        "name": name,
        "exportCaption": export_caption,
        "hasOverlayControls": has_overlay_controls,
        "emptyText": empty_text,
        "overlayStyle": asdict(overlay_style),
        "flowQuantizationScale": FLOW_QUANTIZATION_SCALE,
        "anchorQuantizationScale": ANCHOR_QUANTIZATION_SCALE,
        "mapScales": _serialize_map_scales() if has_overlay_controls else {},
        "markup": read_browser_file("player.html"),
        "css": "".join(read_browser_file(f"{stem}.css") for stem in STYLESHEET_NAMES),
        "comparisonMarkup": read_browser_file("comparison.html"),
        "comparisonCss": read_browser_file("comparison.css"),
    }
    scripts = [read_browser_file(f"{stem}.js") for stem in SCRIPT_NAMES]
    scripts += [
        "function createPlayer(element, props, watch, trigger) {",
        read_browser_file("player.js"),
        "}",
    ]
    scripts.append(read_browser_file("comparison.js"))
    return gr.HTML(
        {},
        html_template=PLAYER_TEMPLATE,
        js_on_load="\n".join([f"const SETTINGS = {json.dumps(settings)};", *scripts]),
        apply_default_css=False,
        elem_id=f"{name}-player",
    )


def _serialize_map_scales() -> dict[str, dict[str, Any]]:
    return {
        name: {"title": scale.title, "endLabels": scale.end_labels, "colors": scale.colors.tolist()}
        for name, scale in MAP_SCALES.items()
    }


def serialize_view(view: View) -> dict[str, str]:
    """Encode each value as JSON, because Gradio's diff streaming corrupts nested lists that get shorter."""
    return {
        key: to_json(value, inf_nan_mode="null", fallback=np.generic.item).decode()
        for key, value in view.items()
    }


def show_clip(clip: Clip, job: JobContext, extra_photos: Sequence[Clip] = ()) -> None:
    """Load `clip`, followed by `extra_photos`, into the player. Writes a preview if the browser needs one."""
    if not clip.has_frames:
        clip = _add_spectrogram_image(clip)
    preview = session_files.get_preview(clip, job.start_stage(PREVIEW_STATUS), extra_photos)
    _show_preview(clip, preview, job, extra_photos)


def show_clip_until(clip: Clip, time: float, job: JobContext) -> None:
    """Load `clip` at least up to `time`. The preview of a long clip grows geometrically."""
    if job.view.get("end", -math.inf) >= min(time, clip.end):
        return
    preview_seconds = FIRST_PREVIEW_SECONDS
    while clip.start + preview_seconds < time:
        preview_seconds *= PREVIEW_GROWTH_FACTOR
    is_whole = (
        session_files.has_preview(clip) or preview_seconds > MAX_PARTIAL_PREVIEW_FRACTION * clip.duration
    )
    show_clip(clip if is_whole else replace(clip, end=clip.start + preview_seconds), job)


def show_panorama(panorama: Panorama, job: JobContext) -> None:
    preview = session_files.get_panorama_preview(panorama.clip, job.start_stage(PREVIEW_STATUS))
    _show_preview(panorama.clip, preview, job)
    job.update_view(aspect_ratio=2, is_stacked=panorama.is_stacked)


def _show_preview(
    clip: Clip, preview: session_files.Preview, job: JobContext, extra_photos: Sequence[Clip] = ()
) -> None:
    job.update_view(
        video_url=session_files.get_file_url(preview.path),
        video_offset=preview.start_time,
        source_id=f"{clip.visual_id[:12]}{clip.audio_id[:12]}",
        start=clip.start,
        end=clip.end + sum(photo.duration for photo in extra_photos),
        fps=get_analysis_rate(clip),
        aspect_ratio=clip.width / clip.height,
    )


def _add_spectrogram_image(clip: Clip) -> Clip:
    """Give an audio-only clip its spectrogram as a still image, since the player's clock is the video's."""
    spectrogram = Spectrogram(round(clip.duration * SPECTROGRAM_SAMPLE_RATE), SPECTROGRAM_SAMPLE_RATE)
    for block in clip.sound_blocks(SPECTROGRAM_SAMPLE_RATE):
        spectrogram.add_block(block[None])
    image = cv2.resize(spectrogram.render_image(), SPECTROGRAM_SIZE)
    image_path = session_files.store_content(encode_jpeg(image, SPECTROGRAM_JPEG_QUALITY), ".jpg")
    return load(image_path, clip.require_audio().path, clip.start, clip.end, clip.audio_track)


def create_card(
    span: tuple[float, float], thumbnail: bytes | None, title: str, badge: str = "", text: str = ""
) -> Card:
    return Card(span=span, image_url=publish_image(thumbnail), title=title, badge=badge, text=text)


def publish_image(jpeg: bytes | None) -> str | None:
    """Store the bytes of a JPEG file, and return its URL."""
    return session_files.get_file_url(session_files.store_content(jpeg, ".jpg")) if jpeg else None


class OverlaySources(NamedTuple):
    """The sources of T heatmaps, in a few slots for each frame."""

    indices: np.ndarray  # (T, slots) into `View.sources`; -1 in an empty slot
    anchors: np.ndarray  # (T, slots, 2) x and y of the labels, in fractions of the frame
    owners: np.ndarray  # (T, H, W) slot index of each cell


class OverlayWriter:
    """Stores heatmaps and flow as one file per chunk, so that the browser fetches those near the playhead."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self._directory = directory

    def add_chunk(
        self,
        times: np.ndarray,
        heatmaps: np.ndarray,
        flow: np.ndarray | None = None,
        sources: OverlaySources | None = None,
    ) -> Overlay:
        """Store the next chunk, and return the overlay that includes it.

        Args:
            times: (T,) seconds, within one multiple of CHUNK_SECONDS and the next.
            heatmaps: (T, H, W), from 0 to 1.
            flow: (T, h, w, 2), in frame lengths per second. Defaults to zero.
            sources: The source of each cell of `heatmaps`.
        """
        chunk_index = int(times[0] // CHUNK_SECONDS)
        if flow is None:
            flow = np.zeros((len(times), 1, 1, 2))
        quantized_flow = (flow.astype(np.float32) * FLOW_QUANTIZATION_SCALE).clip(-32767, 32767)
        arrays = [times.astype("<f8"), quantized_flow.astype("<i2")]
        if sources:
            slots = np.dstack([sources.indices, sources.anchors * ANCHOR_QUANTIZATION_SCALE])
            arrays += [slots.round().astype("<i2"), sources.owners.astype("u1")]
        arrays.append((heatmaps * 255).round().astype("u1"))
        content = zlib.compress(b"".join(array.tobytes() for array in arrays), CHUNK_COMPRESSION_LEVEL)
        (self._directory / f"{chunk_index}.bin").write_bytes(content)
        return Overlay(
            url=session_files.get_file_url(self._directory),
            chunk_seconds=CHUNK_SECONDS,
            last_chunk_index=chunk_index,
            end_time=float(times[-1]),
            heatmap_size=(heatmaps.shape[2], heatmaps.shape[1]),
            flow_size=(flow.shape[2], flow.shape[1]),
            slot_count=sources.indices.shape[1] if sources else 0,
        )


def create_heatmap_overlay(start_times: np.ndarray, heatmaps: np.ndarray, end_time: float) -> Overlay:
    """Return an overlay without flow, in which each heatmap lasts from its start time until the next."""
    writer = OverlayWriter(session_files.create_output_directory())
    chunk_starts = np.flatnonzero(np.diff(start_times // CHUNK_SECONDS)) + 1
    for indices in np.split(np.arange(len(start_times)), chunk_starts):
        overlay = writer.add_chunk(start_times[indices], heatmaps[indices])
    overlay["end_time"] = end_time
    return overlay


def create_span_track(label: str, spans: Iterable[tuple[Any, ...]], is_playable: bool = False) -> Track:
    """Each span is (start, end, text, is_highlighted), and for a bar also its height from 0 to 1.

    A bar may then have a color of its own.
    """
    rounded_spans = [[round(start, 3), round(end, 3), *fields] for start, end, *fields in spans]
    return Track(label=label, spans=rounded_spans, is_playable=is_playable)


def create_curve_track(label: str, times: np.ndarray, values: np.ndarray) -> Track:
    """`values` are from 0 to 1. A long curve is max-pooled, so that short events stay visible."""
    bin_starts = np.arange(0, len(times), math.ceil(len(times) / MAX_CURVE_POINTS))
    points = np.column_stack([times[bin_starts], np.maximum.reduceat(values, bin_starts)])
    return Track(label=label, curve=points.round(2).tolist())
