"""The command line: python -m tools.datasets OUTPUT_DIRECTORY [--only NAME] [--mirror DIRECTORY]."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.datasets.assembly import assemble_dataset
from tools.datasets.errors import SourceError
from tools.datasets.specification import SOURCES_DIRECTORY, read_datasets


def main(arguments: Sequence[str] | None = None, sources_directory: Path = SOURCES_DIRECTORY) -> int:
    """Assemble the selected datasets, and return the exit status: 1 if any source or file failed."""
    datasets = read_datasets(sources_directory)
    parser = argparse.ArgumentParser(
        prog="python -m tools.datasets",
        description="Assemble the training and evaluation data from public sources. Run it again to resume.",
    )
    parser.add_argument("output_directory", type=Path, metavar="OUTPUT_DIRECTORY")
    parser.add_argument(
        "--only",
        action="append",
        choices=list(datasets),
        metavar="NAME",
        help="assemble only this dataset; may be repeated. One of: %(choices)s",
    )
    parser.add_argument(
        "--mirror",
        type=Path,
        metavar="DIRECTORY",
        help="download nothing, and read clones at DIRECTORY/OWNER/NAME and .deb files in DIRECTORY",
    )
    options = parser.parse_args(arguments)
    if options.mirror is not None and not options.mirror.is_dir():
        parser.error(f"--mirror must be a directory, got {options.mirror}")
    error_count = 0
    for name in options.only or datasets:
        result = assemble_dataset(datasets[name], options.output_directory, options.mirror)
        status = " (incomplete)" if result.errors else ""
        print(f"{name}: {result.row_count} rows{status}", flush=True)
        for message in result.errors:
            print(f"  {message}", file=sys.stderr)
        error_count += len(result.errors)
    return 1 if error_count else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SourceError, OSError) as error:
        sys.exit(f"error: {error}")
