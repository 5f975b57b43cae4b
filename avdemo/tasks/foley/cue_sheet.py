"""cues.json: a track's cues, with the settings that rebuild its audio."""

import json
import os
import reprlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from avdemo.errors import InputError
from avdemo.media import PathLike
from avdemo.results.manifest import FORMAT_VERSION
from avdemo.tasks.foley.cues import Cue
from avdemo.tasks.foley.spec import FoleyOptions

SETTING_NAMES = "engine", "seed", "length", "guidance", "temperature", "low_only", "per_frame"
CUSTOM_ARGUMENT_NAMES = "library", "weights"
_KEYS = "format", "settings", "requires", "cues", "suggestions"

type CueSource = PathLike | Sequence[Cue] | None


@dataclass(frozen=True)
class CueSheet:
    cues: list[Cue]
    suggestions: list[Cue] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)  # arguments of `generate_sound`
    requires: str | None = None  # the one of CUSTOM_ARGUMENT_NAMES that the track was made with

    @classmethod
    def from_source(cls, source: PathLike | Sequence[Cue]) -> Self:
        """`source` is a list of cues, or the path of a cues.json."""
        if not isinstance(source, str | os.PathLike):
            return cls(list(source))
        path = Path(source).expanduser()
        try:
            return cls.from_document(json.loads(path.read_bytes(), object_pairs_hook=_build_object))
        except OSError as error:
            raise InputError(f"cues={str(path)!r} cannot be read ({error.strerror}).") from None
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path.name} is not JSON ({error}); correct it, and save it as UTF-8."
            ) from None

    @classmethod
    def from_document(cls, document: Any) -> Self:
        """`document` is the parsed file: an object, or only its list of cues."""
        if isinstance(document, list):
            document = {"cues": document}
        if not isinstance(document, dict) or "cues" not in document:
            raise InputError('It has no "cues" list; pass the cues.json of a saved track.')
        _check_keys(document, _KEYS, "key")
        version = document.get("format") or FORMAT_VERSION
        if isinstance(version, int | float) and version > FORMAT_VERSION:
            raise InputError(f"format must be at most {FORMAT_VERSION}, got {version}; upgrade avdemo.")
        requires = document.get("requires") or None
        if requires not in (None, *CUSTOM_ARGUMENT_NAMES):
            raise InputError(f"requires must be library, weights or null, got {reprlib.repr(requires)}.")
        return cls(
            _parse_cues(document["cues"], "cues"),
            _parse_cues(document.get("suggestions") or [], "suggestions"),
            _parse_settings(document.get("settings") or {}),
            requires,
        )

    def format_json(self) -> str:
        """Return the file's text, with one cue on each line."""
        header = {"format": FORMAT_VERSION, "settings": self.settings, "requires": self.requires}
        members = [f'"{key}": {json.dumps(value)}' for key, value in header.items()]
        for key, cues in {"cues": self.cues, "suggestions": self.suggestions}.items():
            lines = ",".join(f"\n    {json.dumps(asdict(cue))}" for cue in cues)
            members.append(f'"{key}": [{lines}\n  ]')
        return "{\n  " + ",\n  ".join(members) + "\n}\n"


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject a repeated key, of which `json` would keep only the last value."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise InputError(f"The key {reprlib.repr(key)} occurs twice in one object; remove one.")
        members[key] = value
    return members


def _parse_cues(entries: Any, key: str) -> list[Cue]:
    if not isinstance(entries, list):
        raise InputError(f"{key} must be a list, got {reprlib.repr(entries)}.")
    cues = []
    for index, entry in enumerate(entries):
        try:
            cues.append(Cue.from_entry(entry))
        except InputError as error:
            raise InputError(f"{key}[{index}]: {error}") from None
    return cues


def _parse_settings(settings: Any) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise InputError(f"settings must be an object, got {reprlib.repr(settings)}.")
    _check_keys(settings, SETTING_NAMES, "setting")
    options = FoleyOptions(**settings)
    return {name: getattr(options, name) for name in settings}


def _check_keys(members: dict[str, Any], known_keys: Sequence[str], noun: str) -> None:
    for key in members:
        if key not in known_keys:
            raise InputError(f"{reprlib.repr(key)} is not a {noun}; use {', '.join(known_keys)}.")
