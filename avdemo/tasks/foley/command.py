"""The hooks of `avdemo foley`: --join."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from avdemo.core.task_command import TaskCommand


class FoleyCommand(TaskCommand):
    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        parser.add_argument("--join", action="store_true", help="make one slideshow of all the photos")

    def join_inputs(self, paths: Sequence[Path]) -> Sequence[Path] | None:
        if not self.arguments.join:
            return None
        if any(path.is_dir() for path in self.arguments.clips):
            return paths
        return [path.absolute() for path in self.arguments.clips]  # unlike `paths`, it can repeat a photo
