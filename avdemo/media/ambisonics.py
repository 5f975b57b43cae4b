"""A clip's first-order ambisonic track, converted to AmbiX: W, Y, Z, X with SN3D normalization."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from avdemo.core.choices import ChoiceEnum
from avdemo.errors import InputError
from avdemo.media.audio_tracks import bind_audio_stream
from avdemo.media.clip import Clip
from avdemo.media.container import open_container

REQUIREMENTS_MESSAGE = "first-order ambisonics, in four channels, in the video or as a separate audio file"
# YouTube serves ambisonics as 5.1, with W, Y, Z and X in these channels and the other two empty.
PACKED_CHANNELS = [2, 1, 4, 0]
UNUSED_CHANNELS = [3, 5]
MAX_LEAKAGE = 0.01  # power of an unused channel, relative to the packed channels
NOISE_FLOOR_POWER = 1e-7  # relative to full scale


class Convention(ChoiceEnum):
    """The channel order and normalization of an ambisonic track."""

    ambix = "ambix"
    fuma = "fuma"


AMBIX_MATRICES = {Convention.ambix: np.eye(4), Convention.fuma: np.diag([2**0.5, 1, 1, 1])[[0, 2, 3, 1]]}


@dataclass(frozen=True)
class AmbisonicTrack:
    """An ambisonic track and the convention in which it is stored."""

    clip: Clip  # with the ambisonic track selected
    convention: Convention

    @classmethod
    def from_clip(cls, clip: Clip, convention: Convention | str = Convention.ambix) -> "AmbisonicTrack":
        """Find the ambisonic track of `clip`, or raise InputError if it has none.

        Cameras store it beside a default stereo track, so another track is selected if necessary.
        """
        convention = Convention(str(convention).lower())
        if not clip.has_audio:
            raise InputError(f"{clip.name} has no sound; add {REQUIREMENTS_MESSAGE}.")
        if clip.channels != 4:
            clip = _select_four_channel_track(clip)
        if clip.channels not in (4, 6):
            layout = {1: "mono sound", 2: "stereo sound"}.get(clip.channels, f"{clip.channels} channels")
            raise InputError(
                f"{clip.require_audio().path.name} has {layout}; the sphere needs {REQUIREMENTS_MESSAGE}."
            )
        return cls(clip, convention)

    @property
    def name(self) -> str:
        """The name of the file that holds the track."""
        return self.clip.require_audio().path.name

    def iter_blocks(
        self, rate: int, start: float | None = None, end: float | None = None
    ) -> Iterator[np.ndarray]:
        """Yield the output of `read_samples` in consecutive blocks (4, n)."""
        return map(self._convert_to_ambix, self.clip.sound_blocks(rate, start, end, self.clip.channels))

    def read_samples(self, rate: int, start: float | None = None, end: float | None = None) -> np.ndarray:
        """Return float32 AmbiX (4, n) at `rate` Hz, from `start` to `end` seconds or for the clip's span."""
        return self._convert_to_ambix(self.clip.sound(rate, start, end, self.clip.channels))

    def _convert_to_ambix(self, block: np.ndarray) -> np.ndarray:
        if len(block) == 6:
            energies = np.square(block).sum(1)
            max_leakage = MAX_LEAKAGE * energies[PACKED_CHANNELS].sum() + NOISE_FLOOR_POWER * block.shape[1]
            if energies[UNUSED_CHANNELS].max() > max_leakage:
                raise InputError(
                    f"{self.name} has 5.1 surround or head-locked stereo; "
                    f"the sphere needs {REQUIREMENTS_MESSAGE}."
                )
            block = block[PACKED_CHANNELS]
        return AMBIX_MATRICES[self.convention].astype(np.float32) @ block


def _select_four_channel_track(clip: Clip) -> Clip:
    """Return `clip` with its first four-channel track selected, or unchanged if it has none."""
    track = clip.require_audio()
    number = next((info.number for info in clip.audio_tracks if info.channel_count == 4), None)
    if number is None:
        return clip
    with open_container(track.path) as container:
        track = bind_audio_stream(track, container, container.streams.audio[number - 1])
    return replace(clip, channels=4, audio_source=track)
