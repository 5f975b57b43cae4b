"""Weights files: safetensors with a JSON header, from a path or a Hub repository.

The header is the metadata entry "avdemo". It has `format`, the model type as `kind`, the `encoders` that the
model was trained on, its `config`, and facts about its training. Format 1 has no `config`, lists its encoders
without their roles, and may use other tensor keys, which `migrate_keys` renames.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from avdemo.core.filesystem import write_atomically
from avdemo.errors import InputError

FORMAT = 2
FORMAT_1_ENCODER_ROLES = ("image", "audio", "sentence")

WeightsSource = str | os.PathLike[str] | None
"""A file, a directory or Hub repository that has MODEL_TYPE.safetensors, or None for the default weights."""


class IncompatibleWeightsError(InputError):
    """Weights that were trained for another model type or encoder."""


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, torch.Tensor]  # float32
    header: dict[str, Any]
    digest: str  # of the file; results record it


def save_weights(path: Path, tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]) -> None:
    """Write the tensors in half precision. `header` has `kind`, and `encoders` by role."""
    half_tensors = {name: tensor.detach().cpu().half().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(half_tensors, {"avdemo": json.dumps({"format": FORMAT, **header})}))


def load_weights(path: Path, model_type: str, encoders: Mapping[str, str]) -> Weights:
    """Read a weights file.

    Args:
        path: The file.
        model_type: The expected `kind`.
        encoders: The encoder that is in use, as "repo@revision", for each role that the model depends on.

    Raises:
        IncompatibleWeightsError: The file is for another model type or encoder.
        InputError: The file is unreadable, or has a newer format.
    """
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["avdemo"])
            tensors = {name: file.get_tensor(name).float() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise InputError(f"{path.name} is not a weights file; use one that `avdemo train` wrote.") from error
    if header["format"] > FORMAT:
        raise InputError(
            f"{path.name} has format {header['format']}, from a newer avdemo; upgrade avdemo to load it."
        )
    if header["kind"] != model_type:
        raise IncompatibleWeightsError(
            f"{path.name} holds {header['kind']} weights, not {model_type}; choose that method."
        )
    if header["format"] == 1:
        header["encoders"] = dict(zip(FORMAT_1_ENCODER_ROLES, header["encoders"], strict=False))
    for role, encoder in encoders.items():
        trained_encoder = header["encoders"].get(role)
        if trained_encoder != encoder:
            raise IncompatibleWeightsError(
                f"{path.name} was trained on the {role} encoder {trained_encoder}, but {encoder} is in use; "
                "train it again, or use that encoder."
            )
    return Weights(tensors, header, hashlib.sha256(path.read_bytes()).hexdigest()[:16])


def read_model_type(path: Path) -> str | None:
    """Return the `kind` of a weights file, or None if it is unreadable, which `load_weights` reports."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads((file.metadata() or {})["avdemo"])["kind"]
    except (SafetensorError, OSError, KeyError, ValueError):
        return None


def migrate_keys[T](state: Mapping[str, T], migrations: Mapping[str, str]) -> dict[str, T]:
    """Rename the keys of a state dict.

    Each migration, in order, replaces a run of whole dot-separated components wherever it occurs. So
    {"judge": "logit_head"} renames "embedder.judge.weight", and {"finder.looks": "finder.adapter"} only that.
    """
    migrated = {}
    for key, value in state.items():
        dotted_key = f".{key}."
        for old_name, new_name in migrations.items():
            dotted_key = dotted_key.replace(f".{old_name}.", f".{new_name}.")
        migrated[dotted_key[1:-1]] = value
    return migrated


def find_weights_file(model_type: str, source: str | os.PathLike[str]) -> Path:
    """Return `source` if it is a file, or else MODEL_TYPE.safetensors of that directory or Hub repository."""
    file_name = f"{model_type}.safetensors"
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if (path / file_name).is_file():
        return path / file_name
    message = f"There is no {file_name} at {source}; give its path, or a Hub repository as owner/name."
    # Anything that could be a local path is never sent to the Hub.
    is_repo_id = len(path.parts) == 2 and not path.parent.exists() and path.suffix != ".safetensors"
    if not (isinstance(source, str) and is_repo_id):
        raise InputError(message)
    try:
        return Path(hf_hub_download(source, file_name))
    except (OSError, ValueError) as error:
        raise InputError(f"{message} The Hub client raised {type(error).__name__}.") from error
