"""What a task command prints: a progress bar, a line for each request, and the table of statuses."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from avdemo.batch.executors import RequestOutcome, RequestStatus
from avdemo.core.tables import TableRow, format_table
from avdemo.core.task_command import MAX_TABLE_ROWS
from avdemo.progress import Progress, StageCallback
from avdemo.results.text_formats import write_csv

MAX_MESSAGE_LENGTH = 70  # in a table cell
PROGRESS_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
STATUS_COLUMNS = ("name", "status", "folder", "result")

type NamedOutcome = tuple[str, RequestOutcome]


@dataclass(frozen=True)
class BatchReport:
    output_directory: Path  # as the user typed it
    request_count: int
    is_batch: bool

    def print_outcome(self, name: str, outcome: RequestOutcome, completed_count: int) -> None:
        """In a batch, a request that was skipped or done before appears only in the table."""
        is_new = outcome.status is RequestStatus.DONE
        if outcome.status is RequestStatus.FAILED:
            print(f"avdemo: {outcome.message}", file=sys.stderr)
        elif is_new or (outcome.status is RequestStatus.DONE_BEFORE and not self.is_batch):
            prefix = f"[{completed_count}/{self.request_count}] " if self.is_batch else ""
            status_text = "Saved" if is_new else "Already saved"
            directory = self._format_directory(outcome)
            print(f"{prefix}{name}: {outcome.message} {status_text} in {directory}", flush=True)

    def print_statuses(self, outcomes: list[NamedOutcome]) -> None:
        """Print a table and the totals, without a final newline. A long table has only the failures."""
        status_counts = Counter(outcome.status for _, outcome in outcomes)
        statuses = [status for status in RequestStatus if status_counts[status]]
        if len(outcomes) > MAX_TABLE_ROWS:
            outcomes = [
                (name, outcome) for name, outcome in outcomes if outcome.status is RequestStatus.FAILED
            ]
        rows: list[TableRow] = [
            {"Name": name, "Status": outcome.status, "Result": _truncate_message(outcome.message)}
            for name, outcome in outcomes[:MAX_TABLE_ROWS]
        ]
        rows = rows or [{"Status": status, "Files": status_counts[status]} for status in statuses]
        totals = ", ".join(f"{status_counts[status]:,} {status}" for status in statuses)
        print(f"\n{format_table(rows)}\n\n{totals}.", end=" ")

    def write_statuses(self, path: Path, outcomes: list[NamedOutcome]) -> None:
        rows = [
            (name, outcome.status, self._format_directory(outcome), outcome.message)
            for name, outcome in outcomes
        ]
        write_csv(path, STATUS_COLUMNS, rows)

    def _format_directory(self, outcome: RequestOutcome) -> str:
        """Return the result's directory under `output_directory`, or "" if nothing was saved."""
        if outcome.directory is None:
            return ""
        return str(self.output_directory / outcome.directory.relative_to(self.output_directory.absolute()))


@contextmanager
def show_stages(name: str) -> Iterator[StageCallback]:
    """Show one progress bar, which restarts at each stage."""
    with tqdm(desc=name, total=1, bar_format=PROGRESS_BAR_FORMAT, leave=False, disable=None) as bar:

        def start_stage(label: str) -> Progress:
            bar.set_description_str(f"{label} {name}", refresh=False)
            bar.reset()
            return lambda fraction: bar.update(min(fraction, 1) - bar.n)

        yield start_stage


def _truncate_message(message: str) -> str:
    return message if len(message) <= MAX_MESSAGE_LENGTH else f"{message[:MAX_MESSAGE_LENGTH]}…"
