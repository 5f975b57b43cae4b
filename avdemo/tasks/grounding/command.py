"""The hooks of `avdemo moments`: one ranking of the moments of all the clips."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from avdemo.core.tables import TableRow, format_table
from avdemo.core.task_command import MAX_TABLE_ROWS, BatchContext, Summary, TaskCommand
from avdemo.core.timecode import format_time


class MomentsCommand(TaskCommand):
    def __init__(self, arguments: Namespace) -> None:
        super().__init__(arguments)
        self._moments: list[tuple[str, Path, Summary]] = []

    def record_result(self, name: str, paths: Sequence[Path], summary: Summary) -> None:
        self._moments += [(name, paths[0], moment) for moment in summary["moments"]]

    def finish_batch(self, batch: BatchContext) -> None:
        name_counts = Counter(batch.request_names)
        ranking = [
            (name if name_counts[name] == 1 else str(path), moment) for name, path, moment in self._moments
        ]
        ranking.sort(key=lambda entry: (-entry[1]["score"], entry[0]))  # scores are comparable across clips
        if ranking:
            print(f"\n{_format_ranking(ranking[:MAX_TABLE_ROWS] if batch.is_batch else ranking)}")
        if batch.is_batch:
            ranking_path = batch.save_report("ranking.csv", lambda path: self._write_ranking(path, ranking))
            print(f"\nMoments found: {len(ranking):,}. All are ranked in {ranking_path}")

    def _write_ranking(self, path: Path, ranking: list[tuple[str, Summary]]) -> None:
        from avdemo.tasks.grounding.moment import Moment, normalize_query, write_ranking

        moments = [(name, Moment.from_summary(dict(moment))) for name, moment in ranking]
        write_ranking(path, normalize_query(self.arguments.query), moments)


def _format_ranking(ranking: list[tuple[str, Summary]]) -> str:
    rows: list[TableRow] = [
        {
            "Rank": rank,
            "File": name,
            "Start": format_time(moment["start"]),
            "End": format_time(moment["end"]),
            "Score": moment["score"],
            "Sense": moment["sense"],
            "Text": moment["text"],
        }
        for rank, (name, moment) in enumerate(ranking, 1)
    ]
    return format_table(rows)
