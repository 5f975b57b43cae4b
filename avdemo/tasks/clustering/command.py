"""The hooks of `avdemo cluster`: the table of clusters."""

from collections.abc import Sequence
from pathlib import Path

from avdemo.core.tables import TableRow, format_table
from avdemo.core.task_command import Summary, TaskCommand
from avdemo.core.timecode import format_time


class ClusterCommand(TaskCommand):
    directory_name = "clusters"

    def format_clip_set_result(self, paths: Sequence[Path], summary: Summary) -> str:
        titles = summary["names"] if len(paths) > 1 else _format_event_spans(summary)
        rows: list[TableRow] = [
            {
                "Cluster": number,
                "Name": cluster["name"],
                "Clips": len(cluster["members"]),
                "Most typical": titles[cluster["members"][0]],
            }
            for number, cluster in enumerate(summary["clusters"], 1)
        ]
        return format_table(rows)


def _format_event_spans(summary: Summary) -> dict[int, str]:
    """Return the time span of each event of a single video, by index. `sources` omits the skipped ones."""
    indices = [index for index, assignment in enumerate(summary["assignments"]) if assignment >= 0]
    return {
        index: f"{format_time(source['start'])} to {format_time(source['end'])}"
        for index, source in zip(indices, summary["sources"], strict=True)
    }
