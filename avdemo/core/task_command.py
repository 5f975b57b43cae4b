"""The hooks by which a task extends its generated command. Imports no NumPy or torch."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

MAX_TABLE_ROWS = 40  # in a terminal

type OptionValues = Mapping[str, Any]
type Summary = Mapping[str, Any]  # the content of result.json


class BatchContext(Protocol):
    """The finished requests of a command, as `TaskCommand.finish_batch` receives them."""

    @property
    def is_batch(self) -> bool:
        """Whether the command was given a directory, several files or several runs."""

    @property
    def is_aborted(self) -> bool:
        """Whether an error that every request would raise, such as a full disk, ended the batch."""

    @property
    def request_names(self) -> list[str]:
        """The name that is printed for each request. Files in different directories can share one."""

    def save_report(self, file_name: str, write: Callable[[Path], object]) -> Path:
        """Write a file about the whole batch into the output directory, and return its path."""

    def run_clip_set_task(self, task_name: str) -> object:
        """Run a task with `InputMode.CLIP_SET` on the same arguments, and print its result."""


class TaskCommand:
    """The base class of `TaskSpec.command`. Every hook is optional, and `--help` imports the subclass.

    The hooks of a command also serve the tasks that name it as their `parent_command`.

    Attributes:
        hidden_options: Options that get no flag, because a hook supplies their values.
        argument_overrides: Keywords of `add_argument` that replace the generated ones, by option name.
        directory_name: The directory of a result that is not named after a file. By default the task's name.
        uses_checkpoint: Whether the task's `checkpoint` option is set to a file in the result's directory.
    """

    hidden_options: ClassVar[tuple[str, ...]] = ()
    argument_overrides: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    directory_name: ClassVar[str | None] = None
    uses_checkpoint: ClassVar[bool] = False

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        """Add the arguments that are not options of the task."""

    @classmethod
    def get_resumable_step(cls, summary: Summary, run_options: OptionValues) -> int | None:
        """Return the step that a saved run reached, or None if `run_options` cannot resume from it."""
        return None

    def format_listing(self) -> str | None:
        """Return text to print instead of running the task, if the arguments request it."""
        return None

    def check_arguments(self) -> None:
        """Raise InputError for an invalid combination of arguments."""

    def expand_runs(self, values: OptionValues) -> Mapping[str, OptionValues] | None:
        """With `InputMode.NONE`, return each run's option values by directory name. None is a single run."""
        return None

    def join_inputs(self, paths: Sequence[Path]) -> Sequence[Path] | None:
        """With `InputMode.CLIP`, return the files for a single call. None is a call for each of `paths`."""
        return None

    def record_result(self, name: str, paths: Sequence[Path], summary: Summary) -> None:
        """Receive the result of a request, whether it was computed now or by an earlier command."""

    def finish_batch(self, batch: BatchContext) -> None:
        """Print or save what concerns all the results, before the table of statuses."""

    def format_clip_set_result(self, paths: Sequence[Path], summary: Summary) -> str:
        """With `InputMode.CLIP_SET`, return a table to print above the result's description."""
        return ""
