"""The interface between a cue and whatever produces its audio."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from avdemo.ontology.classes import Role
from avdemo.progress import Progress
from avdemo.tasks.foley.mixer import Excerpt

CUT_FADE_SECONDS = 0.06  # at the end of a cue; half of it at the start
MIN_ACTIVITY_RANGE = 0.2  # below it, a source counts as static


@dataclass(frozen=True, eq=False, kw_only=True)
class AudioRequest:
    """The audio that one cue needs. Times are seconds from the cue's start.

    Attributes:
        sound_class: One of the engine's `supported_classes`, or "" if there is only a `description`.
        description: The user's words, or "". They take precedence over the frames.
        frame_times: (K,) the start of each embedding's span. K is 0 if the source is not in view.
        frame_embeddings: (K, D) unit vectors of the image encoder.
        timeline_embedding: (D,) their normalized mean over the whole video or slideshow.
        impact_strengths: From 0 to 1, for each of `impact_times`.
        activity: From 0 to 1, for each of `activity_times`.
    """

    sound_class: str
    role: Role
    duration: float
    seed: int
    target_lufs: float
    description: str = ""
    frame_times: np.ndarray = field(default_factory=lambda: np.zeros(0))
    frame_embeddings: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    timeline_embedding: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    impact_times: np.ndarray = field(default_factory=lambda: np.zeros(0))
    impact_strengths: np.ndarray = field(default_factory=lambda: np.zeros(0))
    activity_times: np.ndarray = field(default_factory=lambda: np.zeros(0))
    activity: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def find_activity_peak(self, start: float, end: float) -> float:
        """Return the time of most activity between `start` and `end`, or the midpoint for a static source."""
        points = slice(*self.activity_times.searchsorted([start, end]))
        activity = self.activity[points]
        if len(activity) and np.ptp(activity) > MIN_ACTIVITY_RANGE:
            return float(self.activity_times[points][activity.argmax()])
        return (start + end) / 2


class SoundEngine(Protocol):
    @property
    def supported_classes(self) -> list[str]: ...

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `generate_sound` that affect its audio, by name."""

    def accepts_description(self, description: str) -> bool:
        """Whether it renders a request that has `description` and no `sound_class`."""

    def render_cue(self, request: AudioRequest, progress: Progress) -> list[Excerpt]:
        """Return mono audio at `target_lufs`, between 0 and `duration`.

        It depends only on `request` and `settings`, so that an edit leaves the other cues unchanged.
        """
