"""Two results on one clip as a single video or image."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from avdemo.media import Clip, Frame, fit, write_picture, write_video
from avdemo.media.writers import DrawCallback
from avdemo.progress import Progress
from avdemo.results.notebook import NotebookResult
from avdemo.visualization.figure import render_figure
from avdemo.visualization.source_labels import draw_labels

MAX_SIDE_PIXELS = 1280  # of each half
CAPTION_COLORS = ("#3b82f6", "#f97316")  # as in the page
CAPTION_ANCHOR = (0.0, 0.0)


def write_side_by_side(
    output_directory: Path,
    clip: Clip,
    draws: Sequence[DrawCallback],
    captions: Sequence[str],
    progress: Progress,
) -> Path:
    """Write the clip under each of two overlays as comparison.mp4, or as comparison.png for a still photo."""
    width, height = fit(clip.width, clip.height, MAX_SIDE_PIXELS)

    def draw_pair(frame: Frame) -> np.ndarray:
        half = Frame(frame.time, cv2.resize(frame.pixels, (width, height), interpolation=cv2.INTER_AREA))
        canvases = [draw(half) for draw in draws]
        for canvas, caption, color in zip(canvases, captions, CAPTION_COLORS, strict=True):
            draw_labels(canvas, [(caption, color, CAPTION_ANCHOR)])
        return np.hstack(canvases)

    path = output_directory / ("comparison.mp4" if clip.duration else "comparison.png")
    if clip.duration:
        write_video(path, clip, size=(2 * width, height), draw=draw_pair, progress=progress)
    else:
        write_picture(path, draw_pair(next(clip.frames(size=(width, height)))))
    return path


def write_stacked_figures(
    output_directory: Path, results: Sequence[NotebookResult], captions: Sequence[str]
) -> Path:
    """Write the figures of two results of one task as comparison.png, one above the other."""
    images = [
        render_figure(result.plot(), caption) for result, caption in zip(results, captions, strict=True)
    ]
    path = output_directory / "comparison.png"
    write_picture(path, np.vstack(images))
    return path
