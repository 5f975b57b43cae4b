"""Moves speech's heatmap to the face that speaks, and makes that person the source."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from avdemo.core.signal import smoothstep
from avdemo.features.active_speaker import SPEAKING_THRESHOLD, SpeakerTracker, format_person_label
from avdemo.media.clip import FRAME_TOLERANCE
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.models.sound_model import SPEECH_CLASS
from avdemo.tasks.localization.sources import SourceSlots

if TYPE_CHECKING:
    from avdemo.tasks.localization.pipeline import LocalizationChunk

MIN_SPEECH_ACTIVITY = 0.3  # that a chunk must reach before its faces are tracked
VISIBLE_PROBABILITY_RANGE = (0.3, 0.7)  # over which a face's heat fades in
HALF_HEAT_RADIUS = 1.25  # in half sides of the face's box
MIN_RADIUS_CELLS = 1.0
RESIDUAL_GAIN = 0.02  # of the map by appearance: invisible, but still a ranking of positions
BODY_HALF_WIDTH = 1.5  # in widths of the face's box
HEAD_MARGIN = 0.7  # above the box, in its heights
UNTRACKED_PEAK_RANGE = (0.75, 0.95)  # of the map's peak, over which a region counts as an untracked person


class _VisibleFace(NamedTuple):
    probability: float  # of being the speaker
    person_index: int
    box: np.ndarray  # (4,)


def attribute_speech(chunk: "LocalizationChunk", tracker: SpeakerTracker) -> "LocalizationChunk":
    """Return the chunk with speech on the speaker's face, and on no other tracked person.

    Frames without a tracked face keep their map, since the speaker may be a cartoon or seen from behind.
    """
    is_speech = chunk.slots.labels == SPEECH_CLASS
    if not (chunk.slots.activity[is_speech] >= MIN_SPEECH_ACTIVITY).any():
        return chunk
    faces_by_frame = _list_visible_faces(tracker, chunk.times)
    maps = chunk.maps.copy()
    owners = chunk.owners.copy()
    slots = SourceSlots(chunk.slots.labels.copy(), chunk.slots.activity, chunk.slots.presence.copy())
    for index, slot in np.argwhere(is_speech).tolist():
        if not (faces := faces_by_frame[index]):
            continue
        speaker = max(faces, key=lambda face: face.probability)
        in_view = np.sum([face.probability for face in faces])  # stays high while the turn passes
        gain = smoothstep(in_view, *VISIBLE_PROBABILITY_RANGE)
        activity = slots.activity[index, slot]
        is_owned = owners[index] == slot
        kept_fractions = (1 - gain) * _find_untracked_person(maps[index] * is_owned, faces)
        maps[index][is_owned] *= kept_fractions[is_owned].clip(min=RESIDUAL_GAIN)
        face_map = activity * gain * _draw_face_map(speaker.box, is_owned.shape)
        owners[index][face_map > maps[index]] = slot
        np.maximum(maps[index], face_map, out=maps[index])
        untracked_presence = slots.presence[index, slot] * kept_fractions.max()
        slots.presence[index, slot] = max(activity * in_view, untracked_presence)
        if in_view > SPEAKING_THRESHOLD:
            slots.labels[index, slot] = format_person_label(speaker.person_index)
    return chunk._replace(maps=maps, owners=owners, slots=slots, presence=slots.presence.max(1))


def _list_visible_faces(tracker: SpeakerTracker, times: np.ndarray) -> list[list[_VisibleFace]]:
    frame_indices = (times * MOUTH_FRAME_RATE + FRAME_TOLERANCE).astype(int).tolist()
    segments = tracker.read_segments(frame_indices[0], frame_indices[-1] + 1)
    faces_by_frame: list[list[_VisibleFace]] = [[] for _ in frame_indices]
    for segment in segments:
        boxes = segment.face.boxes
        for faces, frame_index in zip(faces_by_frame, frame_indices, strict=True):
            if frame_index in segment.face.frame_range:
                row = frame_index - segment.face.first_index
                faces.append(_VisibleFace(float(segment.posterior[row]), segment.person_index, boxes[row]))
    return faces_by_frame


def _find_untracked_person(speech_map: np.ndarray, faces: list[_VisibleFace]) -> np.ndarray:
    """Return (H, W) weights: up to 1 away from the tracked people, if the map is about as high there.

    That region is probably a face that the detector missed, such as one in profile, which may be speaking.
    """
    rows, columns = speech_map.shape
    x = (np.arange(columns) + 0.5) / columns
    y = (np.arange(rows)[:, None] + 0.5) / rows
    is_tracked = np.zeros(speech_map.shape, bool)
    for left, top, right, bottom in (face.box for face in faces):
        is_in_columns = np.abs(x - (left + right) / 2) < BODY_HALF_WIDTH * (right - left) + 1 / columns
        is_tracked |= is_in_columns & (y > top - HEAD_MARGIN * (bottom - top) - 1 / rows)
    peak_ratio = speech_map[~is_tracked].max(initial=0) / max(speech_map.max(), 1e-6)
    return ~is_tracked * smoothstep(peak_ratio, *UNTRACKED_PEAK_RANGE)


def _draw_face_map(box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an (H, W) ellipse with a flat top of 1, which covers the box and falls off around it."""
    rows, columns = shape
    corners = box.reshape(2, 2) * (columns, rows)
    center_x, center_y = corners.mean(0)
    radius_x, radius_y = (HALF_HEAT_RADIUS * np.ptp(corners, axis=0) / 2).clip(MIN_RADIUS_CELLS)
    x = (np.arange(columns) + 0.5 - center_x) / radius_x
    y = (np.arange(rows) + 0.5 - center_y) / radius_y
    return (0.5 ** ((x**2 + y[:, None] ** 2) ** 2)).astype(np.float32)
