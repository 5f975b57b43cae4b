"""A model that the user names: a Hub repository at its latest revision, or a directory."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import SafetensorError

from avdemo.errors import ModelError
from avdemo.models.base import EncoderSpec
from avdemo.models.device import Placement
from avdemo.models.hub import load_frozen_network

MAX_LOADED_RUNNERS = 2  # the two sides of a comparison; the least recently used one is evicted
# No pattern matches code. transformers reads a .bin file with `weights_only`.
METADATA_PATTERNS = ["*.json", "*.txt", "*.model"]
WEIGHTS_PATTERNS = (["model.safetensors", "model-*.safetensors"], ["pytorch_model.bin"])  # by preference


@dataclass(frozen=True)
class RunnerModel:
    """Like `HubModel`. It downloads nothing before its first use, and the weights only to run them."""

    name: str

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of config.json."""
        try:
            return json.loads((self._metadata_directory / "config.json").read_bytes())
        except (OSError, ValueError) as error:
            raise ModelError(
                f"{self.name} has no readable config.json; name a transformers model."
            ) from error

    @cached_property
    def spec(self) -> EncoderSpec:
        """A directory's revision is a digest of its files' names, sizes and modification times."""
        directory = self._metadata_directory
        if not self._is_local:
            return EncoderSpec(self.name, directory.name, 0)
        files = [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(directory.iterdir())
        ]
        return EncoderSpec(directory.name, hashlib.sha256(ascii(files).encode()).hexdigest()[:40], 0)

    def download_files(self) -> Path:
        directory = self._metadata_directory
        for patterns in () if self._is_local else WEIGHTS_PATTERNS:
            self._download_snapshot(patterns, revision=directory.name)
            if any(any(directory.glob(pattern)) for pattern in patterns):
                break
        return directory

    def load_network(self, class_name: str, placement: Placement) -> Any:
        """Return the frozen network. Keep no reference to it, so that it can be evicted."""
        return _load_network(self, self.spec, class_name, placement)

    @property
    def _is_local(self) -> bool:
        return Path(self.name).expanduser().is_dir()

    @cached_property
    def _metadata_directory(self) -> Path:
        if self._is_local:
            return Path(self.name).expanduser().resolve()
        return self._download_snapshot(METADATA_PATTERNS)

    def _download_snapshot(self, patterns: list[str], revision: str | None = None) -> Path:
        try:
            return Path(
                snapshot_download(self.name, revision=revision, allow_patterns=patterns, max_workers=1)
            )
        except Exception as error:  # a dropped connection raises the transport library's own classes
            raise ModelError(
                f"{self.name} is neither a directory nor a Hub model that can be downloaded "
                f"({type(error).__name__}); check its name and the network."
            ) from error


@lru_cache(MAX_LOADED_RUNNERS)
def _load_network(model: RunnerModel, spec: EncoderSpec, class_name: str, placement: Placement) -> Any:
    """`spec` is part of the cache key only, so that a changed directory is read again."""
    directory = model.download_files()
    try:
        return load_frozen_network(directory, class_name, placement)
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"{model.name} cannot be loaded as {class_name}: {reason}") from error
