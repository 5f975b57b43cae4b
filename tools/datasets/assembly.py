"""Writes one dataset's directory and its manifest.jsonl."""

import json
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from tools.datasets.archives import Archive, open_archive
from tools.datasets.conversion import convert_file
from tools.datasets.errors import SourceError
from tools.datasets.items import Item, resolve_items
from tools.datasets.specification import Dataset

MANIFEST_NAME = "manifest.jsonl"
CACHE_NAME = ".downloads"

type Row = dict[str, Any]


class AssemblyResult(NamedTuple):
    row_count: int
    errors: list[str]


def assemble_dataset(
    dataset: Dataset, output_directory: Path, mirror_directory: Path | None
) -> AssemblyResult:
    """Write the files of `dataset` that do not exist yet. A failed source or file does not stop the others.

    `avdemo train` treats a file without a manifest row as training data. A row is therefore written before
    its file, and is kept for as long as the file exists, even if its source has become unavailable.
    """
    directory = output_directory / dataset.directory
    cache_directory = output_directory / CACHE_NAME
    directory.mkdir(parents=True, exist_ok=True)
    cache_directory.mkdir(exist_ok=True)
    get_archive = cache(lambda origin: open_archive(origin, cache_directory, mirror_directory))
    rows = _read_rows(directory)
    errors = []
    for source in dataset.sources:
        try:
            items = resolve_items(source, get_archive)
            if source.in_manifest:
                rows |= {_get_row_key(item.row): item.row for item in items}
                _write_rows(directory, rows)
            messages = _write_files(items, get_archive(source.origin), directory, cache_directory)
        except SourceError as error:
            messages = [str(error)]
        errors += [f"{source.origin.name}: {message}" for message in messages]
    rows = {key: row for key, row in rows.items() if (directory / row["file"]).exists()}
    _write_rows(directory, rows)
    return AssemblyResult(len(rows), errors)


def _write_files(items: list[Item], archive: Archive, directory: Path, cache_directory: Path) -> list[str]:
    """Convert the items whose files are missing, and return one message for each failure."""
    pending: dict[str, list[Item]] = defaultdict(list)
    for item in {item.file_name: item for item in items}.values():
        if not (directory / item.file_name).exists():
            pending[item.source_path].append(item)
    errors = []
    files = archive.read_files(list(pending))
    for path, content in tqdm(files, directory.name, len(pending), leave=False, disable=None):
        for item in pending[path]:
            # The cache is on the output's file system, so the rename is atomic.
            with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
                source_path = Path(temporary_directory, f"source{Path(path).suffix}")
                output_path = Path(temporary_directory, f"output{Path(item.file_name).suffix}")
                source_path.write_bytes(content)
                try:
                    convert_file(source_path, output_path, item.conversion)
                except (SourceError, ValueError) as error:  # avdemo's InputError is a ValueError
                    errors.append(f"Cannot convert {path}: {error}")
                else:
                    (directory / item.file_name).parent.mkdir(exist_ok=True)
                    output_path.replace(directory / item.file_name)
    return errors


def _get_row_key(row: Row) -> str:
    """A video has one row for each of its queries; any other file has one row."""
    return row["qid" if "qid" in row else "file"]


def _read_rows(directory: Path) -> dict[str, Row]:
    path = directory / MANIFEST_NAME
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {_get_row_key(row): row for row in map(json.loads, lines)}


def _write_rows(directory: Path, rows: dict[str, Row]) -> None:
    temporary_path = directory / f"{MANIFEST_NAME}.tmp"
    temporary_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()), encoding="utf-8")
    temporary_path.replace(directory / MANIFEST_NAME)
