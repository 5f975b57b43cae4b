"""The parser of all commands, and the exit status."""

import atexit
import gc
import io
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from avdemo import __version__
from avdemo.cli.arguments import CommandHandler, read_runner_flags
from avdemo.cli.server_commands import add_bench_command, add_server_commands
from avdemo.cli.task_commands import add_task_commands
from avdemo.cli.training_commands import add_training_commands
from avdemo.core.filesystem import check_output_directory
from avdemo.errors import DISK_FULL_MESSAGE, AvdemoError, describe_full_disk, is_disk_full
from avdemo.runners import RUNNERS

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130
GC_THRESHOLD = 100_000  # at the default, garbage collection takes a seventh of the import time
OPENMP_SPIN_COUNT = "10000"  # by default torch's idle threads spin 30 times as long, which slows decoding


def main(arguments: Sequence[str] | None = None, runtime: "Runtime | None" = None) -> int:
    """Run a command, and return its exit status: 0, 1 if anything failed, or 130 if it was interrupted.

    Args:
        arguments: The command line after the program's name. By default that of the process.
        runtime: What the command runs on. By default that of the AVDEMO_* environment variables.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    namespace = build_parser().parse_args(list(arguments) or ["serve"])
    os.environ.setdefault("GOMP_SPINCOUNT", OPENMP_SPIN_COUNT)
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name need not be valid Unicode
    try:
        if "output" in namespace:
            check_output_directory("--output", namespace.output)
        return namespace.handler(namespace, _apply_runner_flags(namespace, runtime))
    except (AvdemoError, OSError) as error:
        print(f"avdemo: {_describe_error(error, namespace)}", file=sys.stderr)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("avdemo", description="See how a video's sound and picture belong together.")
    parser.add_argument("--version", action="version", version=f"avdemo {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: CommandHandler, summary: str) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(handler=handler, command=name)
        for kind, runner in RUNNERS.items():
            if name in runner.command_names:
                help_text = (
                    f"{runner.requirement} instead of {runner.default_name}: a Hub repository or a directory"
                )
                subparser.add_argument(kind.flag, metavar="MODEL", help=help_text)
        return subparser

    add_server_commands(add_command)
    add_task_commands(add_command)
    add_training_commands(add_command)
    add_bench_command(add_command)
    return parser


def _apply_runner_flags(namespace: Namespace, runtime: "Runtime | None") -> "Runtime | None":
    """`evaluate` gets the runtime unchanged, since it scores the default models as well."""
    names = read_runner_flags(namespace)
    if not names or namespace.command == "evaluate":
        return runtime
    from avdemo.runtime import resolve_runtime

    return resolve_runtime(runtime).replace_models(**names)


def _skip_final_collection() -> None:
    """Collecting torch's modules at exit takes a sixth of a cached command. Triton would report a leak."""
    if "triton" not in sys.modules:
        gc.freeze()


def _describe_error(error: Exception, namespace: Namespace) -> str:
    if not is_disk_full(error):
        return str(error)
    return describe_full_disk(namespace.output) if "output" in namespace else DISK_FULL_MESSAGE
