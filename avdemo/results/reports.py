"""Tables about a whole run, such as ranking.csv, which lie directly in the output directory."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from avdemo.core.filesystem import iter_numbered_files, write_atomically
from avdemo.results.manifest import hash_file, read_json_object
from avdemo.results.writer import lock_directory

REPORTS_MANIFEST_NAME = ".avdemo-reports.json"  # for each report's name, its request digest and content hash


def save_report(path: Path, request_digest: str, write: Callable[[Path], object]) -> Path:
    """Replace the same request's unmodified report, or else use an unused name. Return the path written."""
    manifest_path = path.with_name(REPORTS_MANIFEST_NAME)
    with lock_directory(path.parent):
        records = read_json_object(manifest_path)
        destination = next(
            candidate
            for candidate in iter_numbered_files(path)
            if not os.path.lexists(candidate)
            or records.get(candidate.name) == _build_record(candidate, request_digest)
        )
        write(destination)
        records[destination.name] = _build_record(destination, request_digest)
        with write_atomically(manifest_path) as temporary_path:
            temporary_path.write_text(json.dumps(records))
    return destination


def list_report_names(directory: Path) -> list[str]:
    return list(read_json_object(directory / REPORTS_MANIFEST_NAME))


def _build_record(path: Path, request_digest: str) -> dict[str, str | None]:
    return {"request": request_digest, "hash": hash_file(path)}
