"""Reads and writes of training files, with errors that name the file and the cause."""

import io
import logging
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from avdemo.core.filesystem import find_unused_path, write_atomically
from avdemo.errors import AvdemoError, DamagedFileError, InputError
from avdemo.models.base import Encoders
from avdemo.models.pretrained import PretrainedModel


class ArtifactWriteError(AvdemoError):
    """A failed write. It is not an `InputError`, so callers that skip invalid inputs do not suppress it."""


def write_artifact(path: Path, content: bytes) -> None:
    """Write atomically: after a failure, any previous version of `path` is intact."""
    try:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    except OSError as error:
        raise ArtifactWriteError(
            f"Cannot write {path}: {error.strerror}. Correct that, then run the same command to resume."
        ) from error


def is_valid_archive(content: bytes) -> bool:
    """Whether `content` is a complete ZIP archive with matching checksums, as NPZ and torch files are."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError):
        return False


def read_archive(path: Path) -> io.BytesIO:
    """The content of an NPZ or torch file. Raises `DamagedFileError` if it is truncated or corrupt."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not is_valid_archive(content):
        raise DamagedFileError(f"{path} is damaged: it is truncated, corrupt or in another format.")
    return io.BytesIO(content)


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    # Writing to a path, torch.save reports a full disk as a RuntimeError without the errno.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_artifact(path, buffer.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The checkpoint's state, with tensors on the CPU whichever device wrote it."""
    archive = read_archive(path)
    try:
        return {**torch.load(archive, map_location="cpu")}
    except (pickle.UnpicklingError, RuntimeError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged: it does not contain a checkpoint.") from error


def save_trained_model(
    model: PretrainedModel, output_directory: Path, encoders: Encoders, metadata: Mapping[str, Any]
) -> Path:
    """Write MODEL_TYPE.safetensors and return its path.

    A different file of that name is kept as MODEL_TYPE-previous.safetensors, numbered if that exists too.
    """
    path = output_directory / model.get_file_name()
    with TemporaryDirectory() as directory:
        content = model.save(Path(directory) / path.name, encoders, metadata).read_bytes()
    if path.exists() and path.read_bytes() != content:
        previous_path = find_unused_path(path.with_stem(f"{path.stem}-previous"))
        write_artifact(previous_path, path.read_bytes())
        logging.getLogger(__name__).warning("The earlier %s is kept as %s.", path.name, previous_path.name)
    write_artifact(path, content)
    return path
