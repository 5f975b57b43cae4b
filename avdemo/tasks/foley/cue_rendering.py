"""Requests each cue's audio from an engine, and positions it in the mix."""

import difflib
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from avdemo.core.choices import SEED_COUNT
from avdemo.errors import InputError
from avdemo.ontology.classes import ROOM_TONE, SOUND_CLASSES, Role, get_role, resolve_label
from avdemo.progress import Progress, scale_progress
from avdemo.tasks.foley.cue_planning import MAX_PAN
from avdemo.tasks.foley.cues import Cue
from avdemo.tasks.foley.engine import AudioRequest, SoundEngine
from avdemo.tasks.foley.loudness import convert_db_to_gain
from avdemo.tasks.foley.mixer import Excerpt, GainCurve, Layer
from avdemo.tasks.foley.room_tone import render_room_tone
from avdemo.tasks.foley.source_motion import VEHICLE_CLASSES, SourceMotion, SourceTracker
from avdemo.tasks.foley.source_selection import Source, resolve_supported_class

FOREGROUND_LUFS = -19.0
AMBIENCE_LUFS = -23.0
ROOM_TONE_LUFS = -44.0
IDLE_DB = -7.0  # applied to a steady source, such as a machine, at zero activity
IDLE_PLAYBACK_RATE = 0.75  # of a vehicle at zero activity
CACHED_TRACK_COUNT = 4  # the page's three takes, and one more for undo
MIN_CACHED_CUE_COUNT = 32


@dataclass(frozen=True, eq=False)
class RenderedCue:
    cue: Cue
    source: Source
    layer: Layer
    impact_times: np.ndarray  # (N,) on the timeline's clock


class _CueAudio(NamedTuple):
    """What a cue's position, gain and pan do not affect. Times are seconds from the cue's start."""

    excerpts: list[Excerpt]
    motion: SourceMotion


class CueRenderer:
    """Caches each cue's audio, so that an edit calls the engine for that cue at most."""

    def __init__(self, engine: SoundEngine, supported_classes: list[str], tracker: SourceTracker) -> None:
        self.engine = engine
        self.tracker = tracker
        self.supported_classes = supported_classes  # the engine's, and room tone
        self._cache = OrderedDict[Hashable, _CueAudio]()

    def normalize_cues(self, cues: Sequence[Cue]) -> list[Cue]:
        """Return the cues with class names for their labels.

        Raises InputError if a label is unknown, or a cue lies outside the timeline.
        """
        timeline = self.tracker.timeline
        normalized_cues = []
        for index, cue in enumerate(cues):
            if cue.end <= timeline.start or cue.start >= timeline.end:
                raise InputError(
                    f"cues[{index}] ({cue.label}) lasts from {cue.start:g} to {cue.end:g} s, which is "
                    f"outside the clip ({timeline.start:g} to {timeline.end:g} s); move or remove it."
                )
            normalized_cues.append(replace(cue, label=self._resolve_label(cue, index)))
        return normalized_cues

    def can_render(self, cue: Cue) -> bool:
        if resolve_supported_class(cue.label, self.supported_classes):
            return True
        return bool(cue.description) and self.engine.accepts_description(cue.description)

    def render_cues(self, cues: Sequence[Cue], progress: Progress) -> list[RenderedCue]:
        """Return the audio of each cue that is audible, and that the engine supports."""
        audible_cues = [cue for cue in cues if cue.gain and not cue.muted and self.can_render(cue)]
        rendered_cues = []
        for index, cue in enumerate(audible_cues):
            cue_progress = scale_progress(
                progress, index / len(audible_cues), (index + 1) / len(audible_cues)
            )
            cue_progress(0.0)
            rendered_cues.append(self._render_cue(cue, cue_progress))
        while len(self._cache) > max(CACHED_TRACK_COUNT * len(cues), MIN_CACHED_CUE_COUNT):
            self._cache.popitem(last=False)
        return rendered_cues

    def _resolve_label(self, cue: Cue, index: int) -> str:
        known_classes = [*self.supported_classes, *SOUND_CLASSES]
        for label in cue.label, resolve_label(cue.label):
            if label in known_classes:
                return label
        if cue.description:  # an engine that accepts descriptions can render it
            return cue.label
        similar_classes = difflib.get_close_matches(cue.label.lower(), known_classes, n=1)
        advice = f"did you mean {similar_classes[0]!r}?" if similar_classes else "use one such as 'dog'."
        raise InputError(f"cues[{index}]: label must be a sound class, got {cue.label!r}; {advice}")

    def _render_cue(self, cue: Cue, progress: Progress) -> RenderedCue:
        timeline = self.tracker.timeline
        sound_class = resolve_supported_class(cue.label, self.supported_classes)
        duration = min(cue.duration, round(timeline.end - cue.start, 6))
        key = (cue.label, duration, cue.seed, cue.description, cue.visual_start)
        audio = self._cache.pop(key, None) or self._synthesize_audio(cue, sound_class, duration, progress)
        self._cache[key] = audio
        return RenderedCue(
            cue,
            Source(cue.label, cue.start, cue.end, cue.score, sound_class or cue.label, cue.prompted),
            Layer(audio.excerpts, cue.start - timeline.start, _build_curve(cue, audio.motion)),
            cue.start + audio.motion.impact_times,
        )

    def _synthesize_audio(self, cue: Cue, sound_class: str, duration: float, progress: Progress) -> _CueAudio:
        motion = SourceMotion()
        if cue.visual_start is not None:
            motion = self.tracker.track_source(cue.label, cue.visual_start, cue.visual_start + duration)
        role = get_role(cue.label)
        request = AudioRequest(
            sound_class=sound_class,
            role=role,
            duration=duration,
            seed=(cue.seed + zlib.crc32(cue.label.encode())) % SEED_COUNT,
            target_lufs=AMBIENCE_LUFS if role is Role.ambience else FOREGROUND_LUFS,
            description=cue.description,
            frame_times=motion.frame_times,
            frame_embeddings=motion.frame_embeddings,
            timeline_embedding=self.tracker.scenes.mean_embedding,
            impact_times=motion.impact_times,
            impact_strengths=motion.impact_strengths,
            activity_times=motion.times,
            activity=motion.activity,
        )
        if sound_class != ROOM_TONE:
            return _CueAudio(self.engine.render_cue(request, progress), motion)
        return _CueAudio(render_room_tone(replace(request, target_lufs=ROOM_TONE_LUFS)), motion)


def _build_curve(cue: Cue, motion: SourceMotion) -> GainCurve:
    """The pan moves about `cue.pan` as the source moves about its mean position."""
    gain = np.full(len(motion.times), cue.gain)
    if get_role(cue.label) is Role.steady:
        gain *= convert_db_to_gain(IDLE_DB) ** (1 - motion.activity)
    deviation_scale = min((1 - abs(cue.pan)) / (1 - MAX_PAN), 1)  # a cue at either extreme stays there
    pan = cue.pan + deviation_scale * MAX_PAN * (motion.pan - motion.pan.mean())
    follows_speed = cue.label in VEHICLE_CLASSES and motion.activity.min() < 1
    playback_rate = IDLE_PLAYBACK_RATE ** (1 - motion.activity) if follows_speed else None
    return GainCurve(motion.times, gain, pan.clip(-1, 1), playback_rate)
