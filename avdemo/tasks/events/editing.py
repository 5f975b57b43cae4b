"""Random edits of real clips, whose cuts, fades and dissolves are known: for training and evaluation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from avdemo.core.signal import smoothstep
from avdemo.errors import InputError
from avdemo.features.shot_detection import Transition
from avdemo.media import MediaType, load
from avdemo.media.borders import crop_borders
from avdemo.media.video_decoder import Size
from avdemo.training.manifest import read_manifests

MAX_SOURCE_SECONDS = 10.0
MIN_SOURCE_COUNT = 2
SHOT_SECONDS = (0.5, 5.0)  # between transitions; this and the next ranges are sampled log-uniformly
DISSOLVE_SECONDS = (0.25, 2.0)
FADE_SECONDS = (0.2, 1.2)  # of each half
BLANK_SECONDS = (0.04, 1.0)  # between the halves
PAN_SECONDS = (1.0, 5.0)
PAN_DIRECTIONS = ((1, 1), (1, -1), (1, 1), (1, -1), (0, 1), (0, -1))  # an image axis and a sign
TRANSITION_PROBABILITIES = {Transition.cut: 0.6, Transition.dissolve: 0.25, Transition.fade: 0.15}
REFRAME_PROBABILITY = 0.2  # that a cut leads to another time and framing of the same clip
REFRAME_ZOOMS = (1.4, 2.2)
SHOTS_PER_SCENE = (3, 6)
SCENE_SHOT_SECONDS = (1.5, 5.0)
WHITE_FADE_PROBABILITY = 0.15
EDITED_CLIPS_PATH = Path(__file__).with_name("edited_clips.txt")


class Source(NamedTuple):
    """The frames of one shot."""

    frames: np.ndarray  # (T, H, W, 3) uint8
    rate: float


@dataclass(frozen=True)
class Style:
    """What makes a sequence hard."""

    gain: float = 1.0
    is_greyscale: bool = False
    flash_rate: float = 0.0  # flashes a second
    speed: float = 1.0
    camera_frequency: float = 0.0  # Hz, of pans; 0 for none
    camera_zoom: float = 1.5  # of the window that pans across the source


class KnownTransition(NamedTuple):
    start: float
    end: float  # equal to `start` for a cut
    transition: Transition


@dataclass(frozen=True)
class PlannedShot:
    source_index: int
    start: float  # seconds in the sequence, with its transitions
    end: float
    source_offset: float  # seconds
    zoom: float = 1.0
    position: Sequence[float] = (0.0, 0.0)  # of the framing, from -1 to 1 on each axis
    fade_in_seconds: float = 0.0  # from the previous shot if they overlap, and else from `blank_level`
    fade_out_seconds: float = 0.0
    blank_level: float = 0.0  # from the end of the previous shot's own frames
    pan_direction: tuple[int, int] | None = None  # the camera turns to it from the previous shot


@dataclass
class Edit:
    shots: list[PlannedShot] = field(default_factory=list)
    transitions: list[KnownTransition] = field(default_factory=list)

    @property
    def duration(self) -> float:
        return self.shots[-1].end


def list_single_shot_videos(directories: Sequence[Path], split: str) -> list[Path]:
    """Return the videos of a split, without those whose row has `"edited": true` or that are known to be."""
    edited_names = set(EDITED_CLIPS_PATH.read_text().splitlines())
    paths = [
        row.get_path()
        for directory in directories
        for row in read_manifests(directory)
        if row.split == split and row.file and not row.extra_fields.get("edited")
    ]
    videos = [
        path
        for path in dict.fromkeys(paths)
        if path.name not in edited_names and load(path).media_type is MediaType.video
    ]
    if len(videos) < MIN_SOURCE_COUNT:
        raise InputError(
            f"The manifests in {', '.join(map(str, directories))} list {len(videos)} unedited videos with "
            f'"split": "{split}"; at least {MIN_SOURCE_COUNT} are needed.'
        )
    return videos


def read_source(path: Path, size: Size) -> Source:
    clip = crop_borders(load(path))
    frames = [frame.pixels for frame in clip.frames(size=size, end=min(clip.end, MAX_SOURCE_SECONDS))]
    return Source(np.stack(frames), clip.fps or 1.0)


def sample_log_uniform(bounds: tuple[float, float], rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))


def plan_edit(
    source_count: int,
    min_seconds: float,
    rng: np.random.Generator,
    allows_reframing: bool = True,
    pan_probability: float = 0.0,
) -> Edit:
    """Join random sources by random transitions, until the sequence lasts `min_seconds`.

    With `pan_probability`, two sources are instead parts of one panorama, which is no transition.
    """
    edit = Edit()
    shot = PlannedShot(int(rng.integers(source_count)), 0.0, 0.0, rng.uniform(0, MAX_SOURCE_SECONDS))
    while True:
        time = shot.start + shot.fade_in_seconds + sample_log_uniform(SHOT_SECONDS, rng)
        if time >= min_seconds:
            edit.shots.append(replace(shot, end=time))
            return edit
        transition = Transition(
            rng.choice(list(TRANSITION_PROBABILITIES), p=list(TRANSITION_PROBABILITIES.values()))
        )
        other_index = (shot.source_index + int(rng.integers(1, source_count))) % source_count
        next_shot = PlannedShot(other_index, time, time, rng.uniform(0, MAX_SOURCE_SECONDS))
        shot = replace(shot, end=time)
        is_pan = rng.random() < pan_probability
        if is_pan:
            direction = PAN_DIRECTIONS[rng.integers(len(PAN_DIRECTIONS))]
            seconds = sample_log_uniform(PAN_SECONDS, rng)
            next_shot = replace(next_shot, fade_in_seconds=seconds, pan_direction=direction)
            shot = replace(shot, end=time + seconds)
        elif transition is Transition.dissolve:
            next_shot = replace(next_shot, fade_in_seconds=sample_log_uniform(DISSOLVE_SECONDS, rng))
            shot = replace(shot, end=time + next_shot.fade_in_seconds)
        elif transition is Transition.fade:
            seconds = sample_log_uniform(FADE_SECONDS, rng)
            shot = replace(shot, end=time + seconds, fade_out_seconds=seconds)
            next_shot = replace(
                next_shot,
                start=shot.end + sample_log_uniform(BLANK_SECONDS, rng),
                fade_in_seconds=sample_log_uniform(FADE_SECONDS, rng),
                blank_level=255.0 * (rng.random() < WHITE_FADE_PROBABILITY),
            )
        elif allows_reframing and rng.random() < REFRAME_PROBABILITY:
            zoom = rng.uniform(*REFRAME_ZOOMS) if shot.zoom == 1 else 1.0
            position = rng.uniform(-1, 1, 2).tolist()
            next_shot = replace(next_shot, source_index=shot.source_index, zoom=zoom, position=position)
        edit.shots.append(shot)
        if not is_pan:
            transition_end = next_shot.start + next_shot.fade_in_seconds
            edit.transitions.append(KnownTransition(time, transition_end, transition))
        shot = next_shot


def plan_scenes(source_count: int, scene_count: int, rng: np.random.Generator) -> Edit:
    """Cut each of some sources into a scene of several framings. `transitions` has the changes of scene."""
    edit = Edit()
    time = 0.0
    for source_index in rng.permutation(source_count)[:scene_count].tolist():
        if edit.shots:
            edit.transitions.append(KnownTransition(time, time, Transition.cut))
        for shot_index in range(rng.integers(*SHOTS_PER_SCENE, endpoint=True)):
            end = time + sample_log_uniform(SCENE_SHOT_SECONDS, rng)
            zoom = rng.uniform(*REFRAME_ZOOMS) if shot_index % 3 else 1.0
            offset = rng.uniform(0, MAX_SOURCE_SECONDS)
            edit.shots.append(
                PlannedShot(source_index, time, end, offset, zoom, rng.uniform(-1, 1, 2).tolist())
            )
            time = end
    return edit


def render_edit(
    edit: Edit,
    get_source: Callable[[int], Source],
    times: np.ndarray,
    size: Size,
    style: Style,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield the uint8 RGB frame at each of the ascending `times`."""
    renderers = [_ShotRenderer(shot, get_source, size, style, rng) for shot in edit.shots]
    ends = np.array([shot.end for shot in edit.shots[:-1]])
    for time, index in zip(times.tolist(), ends.searchsorted(times, "right").tolist(), strict=True):
        shot = edit.shots[index]
        next_shot = edit.shots[min(index + 1, len(ends))]
        image = renderers[index].render_frame(time)
        if next_shot is not shot and time >= next_shot.start:
            fraction = (time - next_shot.start) / next_shot.fade_in_seconds
            next_image = renderers[index + 1].render_frame(time)
            if next_shot.pan_direction:
                image = _render_pan(image, next_image, fraction, *next_shot.pan_direction)
            else:
                image = cv2.addWeighted(next_image, fraction, image, 1 - fraction, 0)
        elif time < shot.start + shot.fade_in_seconds:
            opacity = max(time - shot.start, 0) / shot.fade_in_seconds
            image = cv2.convertScaleAbs(image, alpha=opacity, beta=(1 - opacity) * shot.blank_level)
        elif time > shot.end - shot.fade_out_seconds and shot.fade_out_seconds:
            opacity = (shot.end - time) / shot.fade_out_seconds
            image = cv2.convertScaleAbs(image, alpha=opacity, beta=(1 - opacity) * next_shot.blank_level)
        yield image


def _render_pan(
    image: np.ndarray, next_image: np.ndarray, fraction: float, axis: int, sign: int
) -> np.ndarray:
    """Return the view at `fraction` of an eased pan from one image to the next, which lies along `axis`."""
    height, width = image.shape[:2]
    offset = sign * (float(smoothstep(np.array(fraction), 0, 1)) - 0.5) * image.shape[axis]
    panorama = np.concatenate([image, next_image][::sign], axis)
    center = (np.array(panorama.shape[:2]) - 1) / 2
    center[axis] += offset
    return cv2.getRectSubPix(panorama, (width, height), center[::-1].tolist())


class _ShotRenderer:
    def __init__(
        self,
        shot: PlannedShot,
        get_source: Callable[[int], Source],
        size: Size,
        style: Style,
        rng: np.random.Generator,
    ) -> None:
        self._shot = shot
        self._get_source = get_source
        self._size = size
        self._style = style
        self._frequencies = (2 * np.pi * style.camera_frequency * rng.uniform(0.3, 1, 3)).tolist()
        self._phases = rng.uniform(0, 2 * np.pi, 3).tolist()
        flash_count = rng.poisson(style.flash_rate * (shot.end - shot.start))
        # Each is a start, a duration and a strength.
        self._flashes = rng.uniform((shot.start, 0.03, 0.3), (shot.end, 0.15, 1), (flash_count, 3)).tolist()

    def render_frame(self, time: float) -> np.ndarray:
        frames, rate = self._get_source(self._shot.source_index)
        # A source plays forwards and backwards, since a loop would have a cut.
        last_index = max(len(frames) - 1, 1)
        step = int((self._shot.source_offset + (time - self._shot.start) * self._style.speed) * rate)
        frame = frames[min(abs(step % (2 * last_index) - last_index), len(frames) - 1)]
        matrix = self._compute_camera_matrix(time, frame.shape[1], frame.shape[0])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        image = cv2.warpAffine(frame, matrix, self._size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        if self._style.is_greyscale:
            image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        flash = sum(strength for start, seconds, strength in self._flashes if 0 <= time - start < seconds)
        return cv2.convertScaleAbs(image, alpha=self._style.gain * (1 + 1.5 * flash), beta=120 * flash**2)

    def _compute_camera_matrix(self, time: float, width: int, height: int) -> np.ndarray:
        """Return the affine map from output pixels to those of a source frame."""
        zoom = self._shot.zoom
        x, y = self._shot.position
        if self._style.camera_frequency:
            x, y, scale = (
                math.sin(frequency * time + phase)
                for frequency, phase in zip(self._frequencies, self._phases, strict=True)
            )
            zoom *= self._style.camera_zoom + 0.1 * scale
        margin = (1 - 1 / zoom) / 2
        return np.array(
            [
                [width / zoom / self._size[0], 0, width * margin * (1 + x)],
                [0, height / zoom / self._size[1], height * margin * (1 + y)],
            ]
        )
