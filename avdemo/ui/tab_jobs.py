"""One session's jobs in one tab: the job that updates the tab's state, and its exports."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path

from avdemo.errors import AvdemoError, InputError
from avdemo.runtime import Runtime
from avdemo.ui import session_files
from avdemo.ui.clients import ClientId
from avdemo.ui.comparison import ControlValues, PinnedResult
from avdemo.ui.jobs import STOPPED_STATUS, JobContext, ReportingJob, create_error_view
from avdemo.ui.view import DownloadGroup, DownloadLink, View

INCOMPLETE_STATUS = f"{STOPPED_STATUS} The result is incomplete."
DISCONNECTED_STATUS = "Stopped, because the page was disconnected for too long. The result is incomplete."
PAUSED_STATUS = "Paused for another tab's job"


@dataclass(eq=False)
class Export:
    """The files of one version of a result: that of `source_job` after `edit_count` edits."""

    source_job: ReportingJob | None
    edit_count: int
    source_name: str
    options: object
    paths: list[Path] = field(default_factory=list)
    job: ReportingJob = field(init=False)


class TabJobs[State]:
    """Jobs and exports have separate lifetimes: neither cancels the other.

    An analysis is the job that computes the tab's result from its inputs. It can be cancelled and rerun
    without loss, unlike other jobs such as training. The queue runs these jobs in submission
    order, so an export reads `state` after the job that precedes it and before any later job.
    """

    def __init__(self, state: State, runtime: Runtime, client: ClientId) -> None:
        self.state = state
        self.stream_count = 0
        self.pinned_result: PinnedResult | None = None
        self.control_values: ControlValues = {}  # of the current analysis
        self._runtime = runtime
        self._client = client
        self._job: ReportingJob | None = None
        self._analysis_job: ReportingJob | None = None
        self._analysis_inputs: object = None
        self._source_name = ""
        self._view_changes: View = {}
        self._edit_count = 0
        self._exports: list[Export] = []
        self._was_stopped = False

    def get_active_jobs(self) -> list[ReportingJob]:
        jobs = [self._job, *(export.job for export in self._exports)]
        return [job for job in jobs if job and job.is_active]

    def start_analysis(
        self, work: Callable[[JobContext], None], inputs: object, source_name: str, force: bool = False
    ) -> bool:
        """Start the analysis unless it is current for `inputs`; return whether it was started.

        `force` repeats an analysis that has ended.
        """
        if inputs == self._analysis_inputs and not self._is_paused():
            is_running = self._job and self._job is self._analysis_job and self._job.is_active
            if not force or (is_running and not self._was_stopped):
                return False
        self.start_job(work, {})
        self._analysis_job = self._job
        self._analysis_inputs = inputs if self._job else None
        self._source_name = source_name
        return True

    def start_job(self, work: Callable[[JobContext], None], initial_view: View) -> None:
        """Replace the tab's job."""
        self._discard_current_downloads()
        if self._job:
            self._job.cancel()
        self._was_stopped = False
        self._view_changes = {}
        try:
            self._job = ReportingJob(work, self._runtime, self._client, initial_view, ordering_key=self)
        except AvdemoError as error:
            self._job = None
            self._view_changes = initial_view | create_error_view(error)

    def pause_analysis(self) -> None:
        """Cancel an unfinished analysis that no export waits for. `start_analysis` restarts it."""
        job = self._analysis_job
        if job and not any(export.source_job is job for export in self._exports):
            job.cancel()

    def stop_jobs(self) -> None:
        """Cancel the job and every export."""
        if self._job and self._job.is_active:
            self._was_stopped = True
        for job in self.get_active_jobs():
            job.cancel()

    def apply_edit(self, change: Callable[[State], View | None]) -> None:
        """Apply `change` to the result, and merge the keys that it returns into the view."""
        if self._is_result_stale():
            return
        try:
            view_changes = change(self.state)
        except InputError as error:
            view_changes = {"status": str(error), "is_error": True}
        if view_changes:
            self._discard_current_downloads()
            self._edit_count += 1
            self._view_changes = self._view_changes | {"is_error": False} | view_changes

    def pin_result(self) -> bool:
        """Pin the result for a comparison, and return whether it had finished successfully."""
        if not (self._job and self._job.has_succeeded):
            return False
        self.pinned_result = PinnedResult(self.get_result_view(), copy(self.state), self.control_values)
        return True

    def start_export(self, save: Callable[[JobContext, State], Iterable[Path]], options: object) -> None:
        """Queue an export of the current job's result, unless one with equal `options` is in progress."""
        self._exports = [export for export in self._exports if export.job.is_active]
        if any(self._is_current(export) and export.options == options for export in self._exports):
            return
        export = Export(self._job, self._edit_count, self._source_name, options)
        awaited_job = self._job if self._job and self._job.is_active else None
        is_stale = self._is_result_stale() and not awaited_job

        def run_export(job: JobContext) -> None:
            if awaited_job and not awaited_job.has_succeeded:
                status = awaited_job.get_view()["status"]
                raise InputError(f"Nothing was exported: the job did not finish. {status}")
            if is_stale:
                raise InputError("There is nothing to export: the job for these inputs did not run.")
            export.edit_count = self._edit_count
            export.paths = list(save(job, copy(self.state)))

        try:
            export.job = ReportingJob(run_export, self._runtime, self._client, ordering_key=self)
        except AvdemoError as error:
            self._view_changes = self._view_changes | {"status": str(error), "is_error": True}
        else:
            self._exports = [*self._exports, export]

    def get_result_view(self) -> View:
        """Return the view of the job and of later edits, without exports."""
        job = self._job
        if job is None:
            return self._view_changes
        view = job.get_view()
        if self._is_paused():
            view = view | {"status": PAUSED_STATUS, "progress": 0.0}
        elif view["progress"] is None and job.is_cancelled and job.has_started:
            view = view | {"status": INCOMPLETE_STATUS if self._was_stopped else DISCONNECTED_STATUS}
        return view | self._view_changes

    def get_view(self) -> View:
        """Return the player's view. An export of the result on display also gets the status line."""
        view = self.get_result_view()
        is_job_active = view.get("progress") is not None
        downloads: list[DownloadGroup] = []
        for export in self._exports:
            export_view = export.job.get_view()
            has_ended = export_view["progress"] is None
            files = [_create_link(path) for path in export.paths] if has_ended else []
            if not self._is_current(export):
                caption = f"Export of the previous result ({export.source_name})"
                caption = caption if files else f"{caption}: {export_view['status']}"
                downloads.append({"caption": caption, "files": files})
            elif is_job_active:
                downloads.append({"caption": "The export starts when this job has finished.", "files": []})
            elif not (export.job.is_cancelled and self._was_stopped):
                view = view | View(
                    status=export_view["status"],
                    progress=export_view["progress"],
                    is_error=export_view["is_error"],
                )
                if files:
                    downloads.append({"caption": "", "files": files})
        if self.pinned_result:
            view = view | {"comparison": self.pinned_result.to_view(self.control_values)}
        return view | {"downloads": downloads}

    def _is_paused(self) -> bool:
        job = self._job
        return bool(job and job is self._analysis_job and job.is_cancelled and not self._was_stopped)

    def _is_result_stale(self) -> bool:
        """Return whether `state` still belongs to earlier inputs, because no later job has started."""
        if self._job is None:
            return True
        has_analysis_started = self._analysis_job and self._analysis_job.has_started
        return not (has_analysis_started or self._job.has_started)

    def _is_current(self, export: Export) -> bool:
        return export.source_job is self._job and export.edit_count == self._edit_count

    def _discard_current_downloads(self) -> None:
        self._exports = [
            export for export in self._exports if export.job.is_active or not self._is_current(export)
        ]


def _create_link(path: Path) -> DownloadLink:
    return {"name": path.name, "url": session_files.get_file_url(path)}
