"""An endpoint for each task of the registry. Each returns result.json's content and the saved files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from inspect import Parameter, Signature
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import gradio as gr
from gradio.context import LocalContext

from avdemo.batch.request import TaskRequest
from avdemo.core.task_options import OptionSpec
from avdemo.core.task_spec import InputMode, TaskSpec
from avdemo.errors import AvdemoError
from avdemo.registry import TASKS
from avdemo.results.manifest import SUMMARY_FILE_NAME, Summary
from avdemo.runtime import Runtime
from avdemo.ui import jobs, session_files
from avdemo.ui.clients import ClientId, get_client_id
from avdemo.ui.endpoint_requests import link_uploads, prepare_request
from avdemo.ui.job_queue import JOB_QUEUE

type EndpointOutput = tuple[Summary, list[str] | None]

INPUT_PARAMETERS = {
    InputMode.CLIP: [Parameter("clip", Parameter.POSITIONAL_OR_KEYWORD, annotation=Path)],
    InputMode.CLIP_SET: [Parameter("clips", Parameter.POSITIONAL_OR_KEYWORD, annotation=list[Path])],
    InputMode.NONE: [],
}

# Validation runs outside the job queue, and opening a large photo takes hundreds of megabytes.
_validation_lock = Lock()


def add_endpoints(runtime: Runtime) -> None:
    with gr.Column(visible=False):
        outputs = [gr.JSON(label="result"), gr.File(label="files", file_count="multiple")]
        for task in TASKS.values():
            parameters = [
                *INPUT_PARAMETERS[task.input_mode],
                *map(_create_parameter, task.list_endpoint_options()),
            ]
            gr.Button().click(
                _create_endpoint(task, Signature(parameters), runtime),
                [_create_component(parameter) for parameter in parameters],
                outputs,
                api_name=task.name,
                api_description=f"{task.summary[0].upper()}{task.summary[1:]}.",
                concurrency_limit=None,
            )


def _create_parameter(option: OptionSpec) -> Parameter:
    default = option.default if option.metadata.endpoint_default is None else option.metadata.endpoint_default
    value_type = option.value_type
    if option.is_required:
        default = Parameter.empty
    elif default is None and (value_type is str or option.metadata.is_time):
        value_type = str
        default = ""
    return Parameter(option.name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=value_type)


def _create_component(parameter: Parameter) -> gr.components.Component:
    value_type = parameter.annotation
    value: Any = None if parameter.default is Parameter.empty else parameter.default
    if value_type is bool:
        checkbox = gr.Checkbox(label=parameter.name)
        checkbox.value = value  # the constructor would turn a default of None into False
        return checkbox
    if value_type in (int, float):
        number = gr.Number(value, label=parameter.name, precision=0 if value_type is int else None)
        # The options convert it: gr.Number would round 1.5 to an integer, and raise TypeError on text.
        number.preprocess = lambda payload: payload  # type: ignore[method-assign]
        return number
    if value_type is str:
        return gr.Textbox(value, label=parameter.name)
    return gr.File(label=parameter.name, file_count="multiple" if value_type == list[Path] else "single")


def _create_endpoint(
    task: TaskSpec, signature: Signature, runtime: Runtime
) -> Callable[..., Iterator[EndpointOutput]]:
    def handle_request(*arguments: Any) -> Iterator[EndpointOutput]:
        values = dict(zip(signature.parameters, arguments, strict=True))
        client = get_client_id(LocalContext.request.get(None))
        try:
            yield from _run_task(task, values, runtime, client)
        except (AvdemoError, OSError, MemoryError) as error:
            raise gr.Error(jobs.describe_error(error), print_exception=False) from error

    handle_request.__signature__ = signature  # type: ignore[attr-defined]  # Gradio builds the schema from it
    return handle_request


def _run_task(
    task: TaskSpec, values: dict[str, Any], runtime: Runtime, client: ClientId
) -> Iterator[EndpointOutput]:
    uploads = values.pop("clips", None) or [values.pop("clip", None)]
    paths = [Path(upload) for upload in uploads if upload]
    for option in task.list_endpoint_options():
        if option.value_type is Path and values[option.name]:
            values[option.name] = Path(values[option.name])
    with ExitStack() as stack:
        if task.input_mode is InputMode.CLIP_SET:
            paths = link_uploads(
                paths,
                Path(stack.enter_context(TemporaryDirectory(dir=session_files.get_session_directory()))),
            )
        with _validation_lock:
            JOB_QUEUE.check_capacity(client)  # so that a client over its quota cannot occupy the lock
            request = prepare_request(task, paths, values)
        yield from _stream_request(request, runtime, client)


def _stream_request(request: TaskRequest, runtime: Runtime, client: ClientId) -> Iterator[EndpointOutput]:
    summaries: list[Summary] = []

    def run_request(job: jobs.JobContext) -> None:
        manifest = request.run_and_save(lambda status: job.start_stage(status.removesuffix(" on")), runtime)
        summaries.append(manifest.summary)

    with closing(jobs.stream_job(run_request, runtime, client)) as views:
        for view in views:
            if view["progress"] is not None:
                yield {"status": view["status"], "progress": view["progress"]}, None
    if not summaries:
        raise AvdemoError(view["status"])
    summary = summaries[0]
    yield summary, [str(request.output_directory / name) for name in (*summary["files"], SUMMARY_FILE_NAME)]
