"""`avdemo deploy`. It uploads files, since a Space rejects a git history that contains binary files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import HfApi, SpaceHardware, get_token

from avdemo.errors import AvdemoError, InputError
from avdemo.settings import ASSETS, PRECOMPUTED_DIRECTORY

PROJECT_ROOT = ASSETS.parent
# An allow-list, so that the owner's clips, results and secrets in the clone are never published.
PUBLISHED_PATTERNS = [
    "README.md",
    "LICENSE",
    "CONTRIBUTING.md",
    "app.py",
    "requirements.txt",
    "avdemo/*.py",
    "avdemo/*.pyi",  # lazy_loader reads the public names from it
    "avdemo/*.toml",
    "avdemo/tasks/events/edited_clips.txt",
    "avdemo/ui/browser/*",
    "assets/*",
    "docs/*.md",
    "docs/*.jpg",
    "docs/*.webp",
    "docs/*.ipynb",
]
ZERO_GPU_HARDWARE = "zero-a10g"


def deploy_space(
    space: str, write_precomputed: Callable[[Path], None], hardware: str | None = None, private: bool = False
) -> str:
    """Upload the clone and the directory that `write_precomputed` fills, and return the Space's URL."""
    if not (PROJECT_ROOT / "app.py").is_file():
        raise InputError("Only a clone of avdemo can be deployed; clone it, and run make install there.")
    if hardware not in (None, *SpaceHardware):
        choices = ", ".join(member.value for member in SpaceHardware)
        raise InputError(f"--hardware must be one of {choices}, got {hardware!r}.")
    if not get_token():
        raise InputError("You are not logged in to Hugging Face; run `hf auth login`, and try again.")
    hub = HfApi()
    with _report_hub_errors():
        url = hub.create_repo(
            space,
            repo_type="space",
            space_sdk="gradio",
            space_hardware=SpaceHardware(hardware or ZERO_GPU_HARDWARE),
            private=private,
            exist_ok=True,
        )
        # create_repo does not change an existing Space's visibility.
        is_wrongly_public = private and not hub.space_info(url.repo_id).private
    if is_wrongly_public:
        raise InputError(
            f"--private was given, but {url.repo_id} exists and is public, so nothing was uploaded; "
            "make it private in its settings, or choose another name."
        )
    upload_directory = partial(hub.upload_folder, repo_id=url.repo_id, repo_type="space")
    with TemporaryDirectory() as precomputed_directory:
        write_precomputed(Path(precomputed_directory))
        with _report_hub_errors():
            upload_directory(
                folder_path=precomputed_directory,
                path_in_repo=PRECOMPUTED_DIRECTORY.name,
                delete_patterns=["*"],
                commit_message="Upload the downloaded examples and all examples' features",
            )
            upload_directory(
                folder_path=PROJECT_ROOT,
                allow_patterns=PUBLISHED_PATTERNS,
                ignore_patterns=["*/.*"],
                delete_patterns=["avdemo/*", "assets/*"],
                commit_message="Deploy avdemo",
            )
    return str(url)


@contextmanager
def _report_hub_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a dropped connection raises the HTTP library's own exception types
        raise AvdemoError(f"The Space was not deployed: {error}") from error
