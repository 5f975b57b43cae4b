"""The files of a saved `Localization`. docs/results.md describes them."""

import math
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from avdemo.media import Frame, MediaType, fit, write_picture, write_video
from avdemo.media.writers import DrawCallback
from avdemo.progress import Progress
from avdemo.results.manifest import Summary
from avdemo.tasks.localization.boxes import find_boxes
from avdemo.tasks.localization.sources import EMPTY_LABEL
from avdemo.visualization.overlay import Look, SourceRegion, draw_overlay
from avdemo.visualization.source_colors import ColorAssigner
from avdemo.visualization.source_labels import LabelTracker

if TYPE_CHECKING:
    from avdemo.tasks.localization.result import Localization

MAX_PHOTO_VIDEO_SIDE = 4096  # pixels; players refuse a larger video
MAX_STILL_OVERLAY_PIXELS = 25_000_000  # decoding, drawing and encoding take about 13 bytes for each


def assign_colors(result: "Localization", look: Look) -> dict[str, str]:
    """Return "#rrggbb" by label."""
    assigner = ColorAssigner(look.colors)
    assigner.add_frames(result.slots.labels, result.slots.presence)
    return assigner.colors


def create_draw_callback(result: "Localization", look: Look) -> DrawCallback:
    labels = result.slots.labels
    colors = assign_colors(result, look)
    anchors = LabelTracker().compute_anchors(result.times, labels, result.maps, result.owners)
    # As in the player, a label that appeared earlier is positioned first.
    label_ranks = {label: rank for rank, label in enumerate(dict.fromkeys(labels.flat))}

    def draw_frame(frame: Frame) -> np.ndarray:
        index = result.index_at(frame.time)
        regions = [
            SourceRegion(label, colors[label], heatmap, anchors[index, slot].tolist())
            for slot, label, heatmap in _split_frame(result, index)
        ]
        regions.sort(key=lambda region: label_ranks[region.label])
        intermediate_values = None
        if look.intermediate_map:
            sample_index = np.searchsorted(result.intermediate_maps.times, result.times[index], "right") - 1
            intermediate_values = getattr(result.intermediate_maps, look.intermediate_map)[sample_index]
        return draw_overlay(frame.pixels, regions, result.flow[index], look, intermediate_values)

    return draw_frame


def write_overlay(path: Path, result: "Localization", look: Look, progress: Progress) -> None:
    """Write a video, or an image if the clip has no duration."""
    draw_frame = create_draw_callback(result, look)
    clip = result.clip
    if not clip.duration:
        still_size = compute_still_overlay_size(clip.width, clip.height)
        write_picture(path, draw_frame(next(clip.frames(size=still_size))))
        return
    size = None if clip.media_type is MediaType.video else fit(clip.width, clip.height, MAX_PHOTO_VIDEO_SIDE)
    write_video(path, clip, size=size, draw=draw_frame, progress=progress)


def compute_still_overlay_size(width: int, height: int) -> tuple[int, int]:
    """Return the photo's (width, height), scaled down if it exceeds MAX_STILL_OVERLAY_PIXELS."""
    scale = min(1, math.sqrt(MAX_STILL_OVERLAY_PIXELS / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


def collect_arrays(result: "Localization") -> dict[str, np.ndarray]:
    """Return the content of maps.npz. One array of indices replaces a (T, H, W) array for each source."""
    sources = result.sources
    index_by_label = {source.label: index for index, source in enumerate(sources)} | {EMPTY_LABEL: -1}
    source_indices = np.full(result.maps.shape, -1, np.min_scalar_type(-len(sources) - 1))
    for index, frame_labels in enumerate(result.slots.labels.tolist()):
        slot_sources = np.array([index_by_label[label] for label in frame_labels], source_indices.dtype)
        np.copyto(
            source_indices[index], slot_sources.take(result.owners[index]), where=result.maps[index] > 0
        )
    curves_shape = len(sources), len(result.times)
    intermediate_arrays = {
        field.name: getattr(result.intermediate_maps, field.name)
        for field in fields(result.intermediate_maps)
    }
    return {
        "times": result.times,
        "maps": result.maps,
        "present": result.present,
        "flow": result.flow,
        "source_labels": np.array([source.label for source in sources], str),
        "source_activity": np.array([source.activity for source in sources], np.float32).reshape(
            curves_shape
        ),
        "source_present": np.array([source.present for source in sources], np.float32).reshape(curves_shape),
        "source_indices": source_indices,
        "intermediate_times": intermediate_arrays.pop("times"),
        **intermediate_arrays,
    }


def summarize_boxes(result: "Localization", threshold: float) -> Summary:
    """Return the content of boxes.json."""
    frames = [_summarize_frame(result, index, threshold) for index in range(len(result.times))]
    return {
        "width": result.clip.width,
        "height": result.clip.height,
        "threshold": threshold,
        "frames": frames,
    }


def _summarize_frame(result: "Localization", index: int, threshold: float) -> Summary:
    def summarize_heatmap(heatmap: np.ndarray) -> list[Summary]:
        boxes = find_boxes(heatmap, threshold, (result.clip.width, result.clip.height))
        return [box.to_summary() for box in boxes]

    union_map = result.maps[index]
    union_boxes = summarize_heatmap(union_map)
    sources = [
        {
            "label": label,
            "activity": round(result.slots.activity[index, slot].item(), 3),
            "present": round(result.slots.presence[index, slot].item(), 3),
            "boxes": union_boxes if np.array_equal(heatmap, union_map) else summarize_heatmap(heatmap),
        }
        for slot, label, heatmap in _split_frame(result, index)
    ]
    return {"time": round(result.times[index].item(), 4), "boxes": union_boxes, "sources": sources}


def _split_frame(result: "Localization", index: int) -> list[tuple[int, str, np.ndarray]]:
    """Return the slot index, the label and the (H, W) heatmap of each source in frame `index`."""
    return [
        (slot, label, result.maps[index] * (result.owners[index] == slot))
        for slot, label in enumerate(result.slots.labels[index].tolist())
        if label != EMPTY_LABEL
    ]
