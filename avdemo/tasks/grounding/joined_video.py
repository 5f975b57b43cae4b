"""Clips rendered end to end as one test video, in which every moment and boundary is known."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from avdemo.media import Clip, load, write_video
from avdemo.training.moment_dataset import EXCERPT_FPS

FRAME_SIZE = (398, 224)  # every clip is resized to this, so that no black border reveals a join


def render_joined_video(path: Path, clips: Sequence[Clip], dissolve_seconds: float) -> np.ndarray:
    """Write the clips with dissolves, or with cuts if `dissolve_seconds` is 0. Return their edges."""
    overlap_frames = round(dissolve_seconds * EXCERPT_FPS)
    frame_counts = np.array([len(clip.get_frame_times(EXCERPT_FPS)) - overlap_frames for clip in clips])
    frame_counts[-1] += overlap_frames

    def iter_images() -> Iterator[np.ndarray]:
        outgoing_images: list[np.ndarray] = []
        for clip, frame_count in zip(clips, frame_counts, strict=True):
            images = (frame.pixels for frame in clip.frames(EXCERPT_FPS, FRAME_SIZE))
            for index, image in enumerate(islice(images, frame_count)):
                if index < len(outgoing_images):
                    opacity = (index + 0.5) / max(overlap_frames, 1)
                    yield cv2.addWeighted(image, opacity, outgoing_images[index], 1 - opacity, 0)
                else:
                    yield image
            outgoing_images = list(images)

    trimmed_clips = [
        load(clip.path, start=clip.start, end=clip.start + frame_count / EXCERPT_FPS)
        for clip, frame_count in zip(clips, frame_counts.tolist(), strict=True)
    ]
    images = iter_images()
    write_video(path, trimmed_clips, size=FRAME_SIZE, rate=Fraction(EXCERPT_FPS), draw=lambda _: next(images))
    end_frames = frame_counts.cumsum()
    return np.r_[0, end_frames[:-1] + overlap_frames / 2, end_frames[-1]] / EXCERPT_FPS
