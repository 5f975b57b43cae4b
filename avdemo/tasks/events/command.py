"""The hooks of `avdemo events`: the list of chapters and their shots."""

from collections.abc import Sequence
from pathlib import Path

from avdemo.core.task_command import BatchContext, Summary, TaskCommand
from avdemo.core.timecode import format_time


class EventsCommand(TaskCommand):
    _events: Sequence[Summary] = ()
    _shots: Sequence[Summary] = ()

    def record_result(self, name: str, paths: Sequence[Path], summary: Summary) -> None:
        self._events = summary["events"]
        self._shots = summary.get("shots", ())  # an earlier release wrote no shots or titles

    def finish_batch(self, batch: BatchContext) -> None:
        if batch.is_batch:
            return
        for number, event in enumerate(self._events, 1):
            span_text = f"{format_time(event['start'])} to {format_time(event['end'])}"
            print(f"{number:5}  {span_text}  {event.get('title', '')}".rstrip())
            for shot in self._shots:
                if shot["transition"] and event["start"] <= shot["start"] < event["end"]:
                    print(f"{'':9}{format_time(shot['start'])}  {shot['transition']}")
