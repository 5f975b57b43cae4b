"""The parser of a command for each TaskSpec."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.cli.arguments import AddCommand, add_option
from avdemo.core.task_options import OptionSpec
from avdemo.core.task_spec import InputMode, TaskSpec
from avdemo.registry import TASKS

if TYPE_CHECKING:
    from avdemo.runtime import Runtime


def add_task_commands(add_command: AddCommand) -> None:
    for task in TASKS.values():
        if task.parent_command is None:
            _add_task_arguments(add_command(task.name, _run_task_command, task.summary), task)


def _add_task_arguments(parser: ArgumentParser, task: TaskSpec) -> None:
    command_type = task.import_command_type()
    if task.input_mode is not InputMode.NONE:
        input_help = f"{task.input_help or 'a media file'}; or a directory of them"
        parser.add_argument("clips", nargs="+", type=Path, metavar="CLIP", help=input_help)
    options: dict[str, OptionSpec] = {}
    for member_task in [task, *_list_subtasks(task)]:
        for option in member_task.list_options():
            options.setdefault(option.name, option)
    for name, option in options.items():
        if name not in command_type.hidden_options:
            add_option(parser, option, **command_type.argument_overrides.get(name, {}))
    for subtask in _list_subtasks(task):
        parser.add_argument(
            f"--{subtask.name}", action="store_true", dest=subtask.name, help=f"instead, {subtask.summary}"
        )
    command_type.add_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="results",
        metavar="DIR",
        help="each result is saved in a subdirectory of it (default: %(default)s)",
    )
    parser.add_argument("--again", action="store_true", help="recompute results that are already saved")
    parser.add_argument("--ray", metavar="ADDRESS", help="distribute the work over this Ray cluster")


def _list_subtasks(parent_task: TaskSpec) -> list[TaskSpec]:
    return [task for task in TASKS.values() if task.parent_command == parent_task.name]


def _run_task_command(arguments: Namespace, runtime: "Runtime | None") -> int:
    from avdemo.cli.task_runner import TaskRunner

    parent_task = TASKS[arguments.command]
    command = parent_task.import_command_type()(arguments)
    listing = command.format_listing()
    if listing is not None:
        print(listing)
        return 0
    command.check_arguments()
    selected_subtasks = (task for task in _list_subtasks(parent_task) if getattr(arguments, task.name))
    return TaskRunner(command, runtime).run_task(next(selected_subtasks, parent_task))
