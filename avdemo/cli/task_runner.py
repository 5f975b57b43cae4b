"""From a task command's arguments to its requests, their execution and the exit status."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.batch.digest import get_settings
from avdemo.batch.executors import (
    RequestOutcome,
    RequestStatus,
    embed_clips_on_ray,
    execute_on_ray,
    execute_request,
)
from avdemo.batch.paths import (
    OutputDirectories,
    SkippedFile,
    describe_skipped,
    get_base_directory,
    scan_inputs,
)
from avdemo.batch.request import TaskRequest
from avdemo.cli.arguments import name_flags_in_errors, read_option_values
from avdemo.cli.reports import BatchReport, NamedOutcome, show_stages
from avdemo.core.task_command import OptionValues, TaskCommand
from avdemo.core.task_spec import InputMode, TaskSpec
from avdemo.registry import TASKS
from avdemo.results.manifest import Summary
from avdemo.results.reports import save_report

if TYPE_CHECKING:
    from avdemo.runtime import Runtime


class TaskRunner:
    """Runs one command. It is the `BatchContext` of that command's hooks."""

    def __init__(self, command: TaskCommand, runtime: "Runtime | None") -> None:
        self.is_batch = False
        self._command = command
        self._arguments = command.arguments
        self._runtime = runtime
        self._requests: list[tuple[str, TaskRequest]] = []  # each with the name that is printed
        self._skipped_files: list[SkippedFile] = []
        self._outcomes: dict[int, RequestOutcome] = {}

    @property
    def is_aborted(self) -> bool:
        return any(outcome.is_fatal for outcome in self._outcomes.values())

    @property
    def request_names(self) -> list[str]:
        return [name for name, _ in self._requests]

    def run_task(self, task: TaskSpec) -> int:
        """Execute the task's requests, print their results, and return the exit status."""
        if task.input_mode is InputMode.CLIP_SET:
            errors = self.run_clip_set_task(task.name).get("skipped", {})
            for message in errors.values():
                print(f"avdemo: {message}", file=sys.stderr)
            return int(bool(errors))
        if task.input_mode is InputMode.CLIP:
            self._plan_clip_requests(task)
        else:
            self._plan_run_requests(task)
        report = BatchReport(self._arguments.output, len(self._requests), self.is_batch)
        try:
            self._execute_requests(report)
        except KeyboardInterrupt:
            self._finish_report(report)
            raise
        self._command.finish_batch(self)
        return self._finish_report(report)

    def run_clip_set_task(self, task_name: str) -> Summary:
        """Execute one request on all the files, and print its result. It never replaces an earlier one."""
        task = TASKS[task_name]
        name = self._command.directory_name or task.name
        request = self._build_request(task, self._read_values(task), self._arguments.output / name)
        files, skipped_files = scan_inputs(self._arguments.clips, self._arguments.output)
        request = replace(request, paths=tuple(file.path for file in files))
        directories = OutputDirectories(self._runtime)
        manifest = None if self._arguments.again else directories.find_saved_result(request)
        status_text = "Already saved" if manifest else "Saved"
        if manifest is None:
            with show_stages(name) as start_stage:
                if self._arguments.ray is not None:
                    progress = start_stage("Reading clips for")
                    embed_clips_on_ray(self._arguments.ray, request, progress, self._runtime)
                manifest = directories.allocate_directory(request).run_and_save(start_stage, self._runtime)
        table = self._command.format_clip_set_result(request.paths, manifest.summary)
        if table:
            print(f"{table}\n")
        sentences = [
            manifest.request["answer"],
            describe_skipped(skipped_files),
            f"{status_text} in {manifest.directory}",
        ]
        print(" ".join(filter(None, sentences)))
        return manifest.summary

    def save_report(self, file_name: str, write: Callable[[Path], object]) -> Path:
        """Write a file about the whole batch. It replaces only that of a command with the same arguments."""
        inputs = [str(path.resolve()) for path in getattr(self._arguments, "clips", [])]
        _, request = self._requests[0]
        load_options = request.load_options | {"inputs": inputs or self.request_names}
        digest = replace(request, paths=(), load_options=load_options).compute_digest(self._runtime)
        return save_report(self._arguments.output / file_name, digest, write)

    def _read_values(self, task: TaskSpec) -> OptionValues:
        return read_option_values(self._arguments, task.list_options())

    def _build_request(self, task: TaskSpec, values: OptionValues, output_directory: Path) -> TaskRequest:
        with name_flags_in_errors(task.list_options()):
            return TaskRequest.from_options(task, task.parse_options(values), output_directory)

    def _plan_clip_requests(self, task: TaskSpec) -> None:
        values = self._read_values(task)
        output_directory = self._arguments.output.absolute()
        template = self._build_request(task, values, output_directory)
        files, self._skipped_files = scan_inputs(self._arguments.clips, output_directory)
        media_types: Sequence[str] = task.media_types or template.media_types
        if any(values[name] for name in task.photo_options):
            media_types = [*media_types, "photo"]
        for file in files:
            request = replace(
                template,
                output_directory=get_base_directory(file, output_directory),
                paths=(file.path,),
                # A file that is named directly is never skipped: the task reports why it cannot use it.
                media_types=tuple(media_types) if file.is_from_directory else template.media_types,
            )
            self._requests.append((str(file.name), request))
        joined_paths = self._command.join_inputs([file.path for file in files])
        if joined_paths is None:
            self.is_batch = len(files) > 1 or files[0].is_from_directory
        else:
            name, first_request = self._requests[0]
            self._requests = [(name, replace(first_request, paths=tuple(joined_paths)))]

    def _plan_run_requests(self, task: TaskSpec) -> None:
        values = self._read_values(task)
        with name_flags_in_errors(task.list_options()):
            runs = self._command.expand_runs(values) or {self._command.directory_name or task.name: values}
        self._requests = [
            (name, self._build_request(task, run_values, self._arguments.output.absolute() / name))
            for name, run_values in runs.items()
        ]
        self.is_batch = len(runs) > 1

    def _execute_requests(self, report: BatchReport) -> None:
        with closing(self._iter_outcomes()) as outcomes:
            for index, outcome in outcomes:
                name, request = self._requests[index]
                self._outcomes[index] = outcome._replace(summary=None)  # a large batch's would fill memory
                report.print_outcome(name, outcome, len(self._outcomes))
                if outcome.summary:
                    self._command.record_result(name, request.paths, outcome.summary)
                if outcome.is_fatal:
                    break

    def _iter_outcomes(self) -> Generator[tuple[int, RequestOutcome], None, None]:
        directories = OutputDirectories(self._runtime)
        remote_requests: list[TaskRequest] = []
        remote_indices: list[int] = []
        for index, (name, request) in enumerate(self._requests):
            manifest = None if self._arguments.again else directories.find_saved_result(request)
            if manifest:
                yield index, RequestOutcome.from_manifest(RequestStatus.DONE_BEFORE, manifest)
            elif self._arguments.ray is not None:
                remote_requests.append(directories.allocate_directory(request))
                remote_indices.append(index)
            else:
                with show_stages(name) as start_stage:
                    request = directories.allocate_directory(request)
                    outcome = execute_request(request, start_stage, self._runtime)
                yield index, outcome
        settings = get_settings(self._runtime)
        with closing(execute_on_ray(self._arguments.ray, remote_requests, settings)) as remote_outcomes:
            yield from ((remote_indices[index], outcome) for index, outcome in remote_outcomes)

    def _finish_report(self, report: BatchReport) -> int:
        """Print the statuses, and return the exit status."""
        outcomes: list[NamedOutcome] = [
            (name, self._outcomes.get(index, RequestOutcome(RequestStatus.NOT_REACHED)))
            for index, name in enumerate(self.request_names)
        ]
        outcomes += [
            (str(name), RequestOutcome(RequestStatus.SKIPPED, reason)) for name, reason in self._skipped_files
        ]
        if self.is_batch:
            report.print_statuses(outcomes)
            file_name = f"{self._arguments.command}-summary.csv"
            summary_path = self.save_report(file_name, lambda path: report.write_statuses(path, outcomes))
            print(f"All are listed in {summary_path}")
        elif self._skipped_files:
            print(describe_skipped(self._skipped_files))
        statuses = {outcome.status for _, outcome in outcomes}
        has_failure = bool(statuses & {RequestStatus.FAILED, RequestStatus.NOT_REACHED})
        return int(has_failure or statuses == {RequestStatus.SKIPPED})
