"""The download of the examples that are not part of the package."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from avdemo.settings import Settings

DOWNLOAD_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


def get_download_directory() -> Path:
    return Settings.from_environment().cache_directory / "examples"


def get_download_path(record: Mapping[str, Any]) -> Path:
    """Return the copy that `avdemo deploy` uploaded, or else where the download is or will be."""
    uploaded_path = Settings.from_environment().precomputed_directory / record["file"]
    return uploaded_path if uploaded_path.exists() else get_download_directory() / record["file"]


def download_example(record: Mapping[str, Any]) -> None:
    """Download the file, unless it is there with the record's `sha256`. A failure is only logged."""
    if not Settings.from_environment().downloads_examples:
        return
    import pooch  # with its HTTP library, it would delay the launch

    path = get_download_path(record)
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(timeout=DOWNLOAD_TIMEOUT_SECONDS)
    try:
        pooch.retrieve(record["url"], record["sha256"], path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:  # a network error, or another hash
        logger.warning("The example %s was not downloaded (%s).", path.name, type(error).__name__)
