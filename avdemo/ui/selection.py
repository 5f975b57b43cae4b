"""The selection: an example, one of the server's clips, or uploaded files."""

from dataclasses import dataclass, replace
from pathlib import Path

from avdemo.core.timecode import parse_time
from avdemo.errors import InputError
from avdemo.media import PROBE_SECONDS, Clip, load
from avdemo.ui.limits import LIMITS


@dataclass(frozen=True)
class ClipSelection:
    """The input files of every tab. It stays on the server, so that a browser cannot supply a path."""

    path: Path
    audio_path: Path | None = None  # replaces the audio of `path`
    note: str = ""  # an example's description
    credit: str = ""  # an example's author and licence, where the package has no file to credit
    prompt: str = ""  # an example's suggested text for Locate
    query: str = ""  # an example's suggested text for Moments
    suggestions: tuple[tuple[str, str], ...] = ()  # an example's further texts, each after its tab's name
    extra_photos: tuple[Path, ...] = ()  # which Foley shows after `path`
    batch_paths: tuple[Path, ...] = ()  # all of several files, including invalid ones, for Match and Cluster
    batch_names: tuple[str, ...] = ()  # the user's relative name of each uploaded file in `batch_paths`
    upload_name: str = ""  # the user's relative name of `path`, if it was uploaded
    audio_track: int | None = None

    @property
    def name(self) -> str:
        return self.upload_name or self.path.name

    def get_batch_names(self) -> tuple[str, ...]:
        return self.batch_names or tuple(path.name for path in self.batch_paths)

    def load_clip(self, start: str = "", end: str = "") -> Clip:
        """Open the span between the In and Out fields' texts, within the server's duration limit."""
        clip = self._load_span(parse_time(start or ""), parse_time(end or ""))
        LIMITS.check_duration(clip.name, clip.duration)
        return clip

    def probe_clip(self) -> Clip:
        """Open only the start, to validate the files and read their metadata."""
        return self._load_span(None, PROBE_SECONDS)

    def _load_span(self, start: float | None, end: float | None) -> Clip:
        for path in self.path, self.audio_path:
            if path and not path.exists():
                raise InputError(f"The server no longer has {path.name}; drop it in again.")
        return load(self.path, self.audio_path, start, end, self.audio_track)


def replace_audio(selection: ClipSelection, audio_path: str | Path | None) -> ClipSelection:
    """Return `selection` with `audio_path`, or its original audio if None, and no example texts."""
    new_selection = replace(
        selection,
        audio_path=Path(audio_path) if audio_path else None,
        audio_track=None,
        note="",
        prompt="",
        query="",
        suggestions=(),
    )
    new_selection.probe_clip()
    return new_selection
