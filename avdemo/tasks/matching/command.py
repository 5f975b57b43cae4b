"""The hooks of `avdemo match`: several clips are also compared with each other, as with --matrix."""

import sys
from collections.abc import Sequence
from pathlib import Path

from avdemo.core.tables import TableRow, format_table
from avdemo.core.task_command import MAX_TABLE_ROWS, BatchContext, Summary, TaskCommand
from avdemo.errors import InputError
from avdemo.tasks.matching.spec import MAX_MATRIX_CLIPS


class MatchCommand(TaskCommand):
    def check_arguments(self) -> None:
        if self.arguments.matrix and self.arguments.audio:
            raise InputError(
                "--matrix compares each file's own sound, so it takes no --audio; "
                "give the sound file as one of the clips."
            )

    def finish_batch(self, batch: BatchContext) -> None:
        if self.arguments.audio or batch.is_aborted or not 1 < len(batch.request_names) <= MAX_MATRIX_CLIPS:
            return
        print()
        try:
            batch.run_clip_set_task("matrix")
        except InputError as error:  # the files that cause it have already failed, which sets the exit status
            print(f"avdemo: {error}", file=sys.stderr)

    def format_clip_set_result(self, paths: Sequence[Path], summary: Summary) -> str:
        names = summary["names"]

        def get_best_name(summary_key: str, index: int) -> str:
            best_index = summary[summary_key].get(str(index))
            return "" if best_index is None else names[best_index]

        rows: list[TableRow] = [
            {
                "Clip": name,
                "Best picture for its sound": get_best_name("best_pictures", index),
                "Best sound for its picture": get_best_name("best_sounds", index),
            }
            for index, name in enumerate(names)
            if str(index) not in summary["skipped"]
        ]
        return format_table(rows) if len(rows) <= MAX_TABLE_ROWS else ""
