"""Downloading and loading Hugging Face Hub models at pinned revisions."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from avdemo.errors import DISK_FULL_MESSAGE, ModelError, is_disk_full
from avdemo.models.base import EncoderSpec
from avdemo.models.device import Placement

DOWNLOAD_ATTEMPTS = 4
FIRST_RETRY_DELAY_SECONDS = 1.0  # doubles at each further attempt


@dataclass(frozen=True)
class HubModel:
    spec: EncoderSpec
    file_names: tuple[str, ...] = ("config.json", "model.safetensors")

    def download_files(self) -> Path:
        """Return the directory of the model's files. Once they are cached, this needs no network."""
        repo_id = self.spec.repo_id
        revision = self.spec.revision
        # hf_hub_download contacts the Hub even for a cached file.
        cached_paths = [try_to_load_from_cache(repo_id, name, revision=revision) for name in self.file_names]
        if all(isinstance(path, str) for path in cached_paths):
            return Path(str(cached_paths[0])).parent
        print(f"Downloading {repo_id}; this happens once.", file=sys.stderr)  # logs show no progress bars
        retrying = Retrying(
            stop=stop_after_attempt(DOWNLOAD_ATTEMPTS),
            wait=wait_exponential(FIRST_RETRY_DELAY_SECONDS),
            retry=retry_if_exception(lambda error: isinstance(error, Exception) and not is_disk_full(error)),
            reraise=True,
        )
        try:
            paths = [retrying(hf_hub_download, repo_id, name, revision=revision) for name in self.file_names]
        except Exception as error:  # a dropped connection raises the transport library's own classes
            first_line = str(error).partition("\n")[0]
            cause = DISK_FULL_MESSAGE if is_disk_full(error) else f"{type(error).__name__}: {first_line}"
            raise ModelError(f"Could not download {repo_id} from huggingface.co. {cause}") from error
        return Path(paths[0]).parent

    def load_network(self, class_name: str, placement: Placement) -> Any:
        """Return the frozen network, given the name of its class in transformers."""
        directory = self.download_files()
        try:
            return load_frozen_network(directory, class_name, placement)
        except (OSError, SafetensorError) as error:
            repo_id = self.spec.repo_id
            raise ModelError(
                f"The downloaded {repo_id} is damaged; run `hf cache rm model/{repo_id}` and try again."
            ) from error


def load_frozen_network(directory: Path, class_name: str, placement: Placement) -> Any:
    import transformers  # takes seconds, which a clip with cached features does not need

    # Loading one tower of a two-tower model would log the other tower's weights as unexpected.
    transformers.logging.set_verbosity_error()
    transformers.logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    network_class = getattr(transformers, class_name)
    network = network_class.from_pretrained(
        directory, dtype=placement.precision.dtype, trust_remote_code=False
    )
    return network.eval().requires_grad_(False).to(placement.device)
