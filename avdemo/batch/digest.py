"""The digest of a request: equal digests mean equal inputs, options, encoders, weights and version."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import snapshot_download

from avdemo import __version__
from avdemo.errors import InputError
from avdemo.media import compute_content_id, is_media
from avdemo.settings import Settings

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

WEIGHTS_OPTIONS = ("weights", "projection")
LIBRARY_METADATA_FILE_NAME = "recordings.json"
UNHASHED_OPTIONS = ("checkpoint",)  # it saves time, and does not change the result


def compute_digest(
    function_name: str, files: list[tuple[str, str]], options: Mapping[str, Any], runtime: "Runtime | None"
) -> str:
    """`files` has the name and the `hash_input` of each input, in order."""
    option_identities = [
        (name, _identify_option(name, options[name])) for name in sorted(options.keys() - UNHASHED_OPTIONS)
    ]
    identity = (function_name, files, option_identities, __version__, _identify_runtime(runtime))
    return hashlib.sha256(ascii(identity).encode()).hexdigest()


def hash_input(path: Path) -> str:
    """Return the hash of a file's content, or "" if it is unreadable, which executing the request reports."""
    try:
        return compute_content_id(path) if path.is_file() else ""
    except (InputError, OSError):
        return ""


def get_settings(runtime: "Runtime | None") -> Settings:
    """Return `resolve_runtime(runtime).settings` without importing torch, which takes seconds."""
    return runtime.settings if runtime else Settings.from_environment()


def _identify_runtime(runtime: "Runtime | None") -> tuple[Any, ...]:
    """The version identifies the default encoders, so that finding a saved result needs no torch."""
    settings = get_settings(runtime)
    custom_encoders = _list_custom_encoders(runtime) if runtime else []
    runners = [(str(kind), _identify_model(name)) for kind, name in settings.runner_names.items()]
    return _identify_weights(settings.weights_directory), custom_encoders + runners, settings.precision


def _identify_model(name: str) -> str:
    from avdemo.models.runner_model import RunnerModel

    return str(RunnerModel(name).spec)


def _list_custom_encoders(runtime: "Runtime") -> list[tuple[str, str]]:
    from avdemo.models.base import EncoderRole
    from avdemo.runtime import DEFAULT_HUB_MODELS

    default_specs = {hub_model.spec for hub_model in DEFAULT_HUB_MODELS}
    specs = {role: runtime.encoders.get_encoder(role).spec for role in EncoderRole}
    if runtime.settings.speech_model:
        del specs[EncoderRole.speech]  # the settings identify it, as they do in a Ray worker
    return [(str(role), str(spec)) for role, spec in specs.items() if spec not in default_specs]


def _identify_option(name: str, value: Any) -> Any:
    if name in WEIGHTS_OPTIONS and isinstance(value, str):
        return value, _resolve_hub_revision(value)
    if not isinstance(value, Path):
        return value
    if not value.is_dir():
        return value.name, hash_input(value)
    if name in WEIGHTS_OPTIONS:
        return _identify_weights(value)
    library_files = (
        path for path in value.rglob("*") if is_media(path) or path.name == LIBRARY_METADATA_FILE_NAME
    )
    return _identify_files(value, library_files)


def _identify_weights(directory: Path) -> list[tuple[str, str]]:
    return _identify_files(directory, [*directory.glob("*.safetensors"), *directory.glob("*/*.safetensors")])


def _identify_files(root: Path, paths: Iterable[Path]) -> list[tuple[str, str]]:
    return [(path.relative_to(root).as_posix(), hash_input(path)) for path in sorted(paths)]


@cache
def _resolve_hub_revision(repository: str) -> str:
    """Return a Hub repository's latest commit; offline, the commit that was last downloaded."""
    try:
        return Path(snapshot_download(repository, ignore_patterns="*")).name
    except (OSError, ValueError):
        return ""  # loading the weights reports the cause
