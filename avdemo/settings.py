"""Settings, and the only code that reads the AVDEMO_* environment variables."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from platformdirs import user_cache_path

from avdemo.errors import InputError
from avdemo.runners import RunnerKind

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has the assets inside the package; a clone has them beside it.
ASSETS = (
    _PACKAGE_DIRECTORY / "assets"
    if (_PACKAGE_DIRECTORY / "assets").is_dir()
    else _PACKAGE_DIRECTORY.parent / "assets"
)
PRECOMPUTED_DIRECTORY = ASSETS.parent / "precomputed"  # exists only on a Space
DEFAULT_FEATURE_CACHE_BYTES = 4 * 10**9


@dataclass(frozen=True)
class Settings:
    """Configuration of a `Runtime`.

    Attributes:
        device: A torch device such as "cpu" or "cuda:1". None selects CUDA, else MPS, else the CPU.
        precision: "float32", "float16", "bfloat16" or "int8". None selects the fastest for the device.
        cache_directory: Where features, previews and uploads are stored.
        feature_cache_bytes: Size limit of the cached features.
        session_storage_bytes: Size limit of the app's uploads and exports. None selects the server's default.
        weights_directory: Where the default weights of every model are.
        precomputed_directory: What `avdemo deploy` uploads: the downloaded examples, and features.
        downloads_examples: Whether `serve`, `warm` and `deploy` download the real example clips.
        video_device: "cuda" or "videotoolbox", to decode and encode video in hardware. It is read from
            the environment only. None uses software.
        speech_model: A Whisper model that replaces the default recognizer: a Hub repository or a directory.
        sound_model: An audio-classification or CLAP model that replaces the default tagger, given likewise.
        offered_models: Further choices for the page's menus, each after the name of the field that it sets.
    """

    device: str | None = None
    precision: str | None = None
    cache_directory: Path = field(default_factory=lambda: user_cache_path("avdemo").resolve())
    feature_cache_bytes: int = DEFAULT_FEATURE_CACHE_BYTES
    session_storage_bytes: int | None = None
    weights_directory: Path = ASSETS / "weights"
    precomputed_directory: Path = PRECOMPUTED_DIRECTORY
    downloads_examples: bool = True
    video_device: str | None = None
    speech_model: str | None = None
    sound_model: str | None = None
    offered_models: tuple[tuple[RunnerKind, str], ...] = ()

    @property
    def feature_directory(self) -> Path:
        return self.cache_directory / "features"

    @property
    def runner_names(self) -> dict[RunnerKind, str]:
        """The models that replace a default one."""
        return {kind: name for kind in RunnerKind if (name := getattr(self, kind))}

    @classmethod
    def from_environment(cls) -> Self:
        """Read the AVDEMO_* variables. An unset or empty variable selects the default."""
        feature_cache_bytes = _read_gigabytes("AVDEMO_CACHE_GB")
        return cls(
            device=os.environ.get("AVDEMO_DEVICE") or None,
            precision=os.environ.get("AVDEMO_PRECISION") or None,
            cache_directory=Path(os.environ.get("AVDEMO_CACHE") or user_cache_path("avdemo")).resolve(),
            feature_cache_bytes=(
                DEFAULT_FEATURE_CACHE_BYTES if feature_cache_bytes is None else feature_cache_bytes
            ),
            session_storage_bytes=_read_gigabytes("AVDEMO_VISITS_GB"),
            downloads_examples=os.environ.get("AVDEMO_DOWNLOAD_EXAMPLES") != "0",
            video_device=os.environ.get("AVDEMO_VIDEO_DEVICE") or None,
            speech_model=os.environ.get(RunnerKind.speech_model.variable) or None,
            sound_model=os.environ.get(RunnerKind.sound_model.variable) or None,
            offered_models=tuple(
                (kind, name)
                for kind in RunnerKind
                for name in os.environ.get(f"{kind.variable}_CHOICES", "").replace(",", " ").split()
            ),
        )


def _read_gigabytes(variable: str) -> int | None:
    """Return the variable's value in bytes, or None if it is unset."""
    text = os.environ.get(variable)
    if not text:
        return None
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not 0 <= gigabytes < math.inf:
        raise InputError(f"{variable} must be a number of gigabytes, such as 4 or 0.5, got {text!r}.")
    return round(gigabytes * 1e9)
