"""Execution of requests, in this process or on a Ray cluster, such that one failure affects no other.

The cluster already runs. Its nodes have avdemo, see the same files at the same paths, and use their default
runtime.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import urlsplit

from avdemo.batch.request import TaskRequest, UnsupportedMediaTypeError, ignore_stage
from avdemo.errors import AvdemoError, InputError, ModelError, describe_full_disk, is_disk_full
from avdemo.media import Clip, load
from avdemo.progress import Progress, StageCallback
from avdemo.results.manifest import Manifest, Summary, read_manifests
from avdemo.runners import RunnerKind
from avdemo.settings import Settings

if TYPE_CHECKING:
    from avdemo.runtime import Runtime

CONNECT_TIMEOUT_SECONDS = 10
MAX_RETRIES = 3  # of an item whose worker dies
PENDING_ITEMS_PER_CPU = 2
GPU_FRACTION_PER_WORKER = 0.25  # one worker cannot decode fast enough to occupy a GPU
RESULT_POLL_DELAYS_SECONDS = (0, 1, 2, 4)
MISSING_RESULT_MESSAGE = (
    "The worker's result is not on this machine; every node must see the output directory at the same path."
)


class RequestStatus(StrEnum):
    DONE = "done"
    DONE_BEFORE = "done before"
    SKIPPED = "passed over"
    FAILED = "failed"
    NOT_REACHED = "not reached"


class RequestOutcome(NamedTuple):
    status: RequestStatus
    message: str = ""
    summary: Summary | None = None
    is_fatal: bool = False  # every other request would fail in the same way
    directory: Path | None = None  # of the result

    @classmethod
    def from_manifest(cls, status: RequestStatus, manifest: Manifest) -> Self:
        return cls(status, manifest.request["answer"], manifest.summary, directory=manifest.directory)


def execute_request(
    request: TaskRequest, start_stage: StageCallback = ignore_stage, runtime: "Runtime | None" = None
) -> RequestOutcome:
    """Execute the request in this process, and return any error as its outcome."""
    try:
        return RequestOutcome.from_manifest(RequestStatus.DONE, request.run_and_save(start_stage, runtime))
    except UnsupportedMediaTypeError as error:
        return RequestOutcome(RequestStatus.SKIPPED, str(error))
    except Exception as error:
        directory = request.output_directory
        if is_disk_full(error):
            return RequestOutcome(RequestStatus.FAILED, describe_full_disk(directory), is_fatal=True)
        if isinstance(error, AvdemoError | OSError):
            return RequestOutcome(RequestStatus.FAILED, str(error), is_fatal=isinstance(error, ModelError))
        logging.getLogger(__name__).exception("Internal error while processing %s", directory.name)
        return RequestOutcome(RequestStatus.FAILED, f"Internal error in {request.function_name}: {error!r}")


def execute_on_ray(
    address: str, requests: list[TaskRequest], settings: Settings
) -> Generator[tuple[int, RequestOutcome], None, None]:
    """Yield each request's index and outcome, in order of completion."""
    with closing(map_on_ray(address, execute_request, requests, settings)) as outcomes:
        for index, outcome in outcomes:
            if isinstance(outcome, Exception):
                name = requests[index].output_directory.name
                reason = str(outcome).strip().splitlines()[-1]
                outcome = RequestOutcome(RequestStatus.FAILED, f"Ray could not process {name}: {reason}")
            elif outcome.status is RequestStatus.DONE and not _wait_for_result(outcome):
                outcome = RequestOutcome(RequestStatus.FAILED, MISSING_RESULT_MESSAGE)
            yield index, outcome


def embed_clips_on_ray(
    address: str, request: TaskRequest, progress: Progress, runtime: "Runtime | None" = None
) -> None:
    """Add a clip set's embeddings to the runtime's cache. The task retries or skips a clip that fails."""
    from avdemo.features.clip_embedding import ClipEmbeddingExtractor
    from avdemo.runtime import resolve_runtime

    runtime = resolve_runtime(runtime)
    uncached_clips: list[Clip] = []
    for path in request.paths:
        with suppress(InputError):
            clip = load(path, **request.load_options)
            if not runtime.features.has_first_chunk(ClipEmbeddingExtractor(), clip):
                uncached_clips.append(clip)
    settings = replace(runtime.settings, device=runtime.devices.device.type)  # so that the cache keys match
    with closing(map_on_ray(address, _export_clip_embedding, uncached_clips, settings)) as results:
        for completed_count, (_, entries) in enumerate(results, 1):
            if not isinstance(entries, Exception):
                runtime.features.import_entries(entries)
            progress(completed_count / len(uncached_clips))


def map_on_ray[Item](
    address: str, function: Callable[[Item], Any], items: list[Item], settings: Settings
) -> Generator[tuple[int, Any], None, None]:
    """Yield each item's index with its result or Ray's error, in order of completion.

    The workers use the precision of `settings`, and its type of device: by default, GPUs if there are any.
    """
    if not items:
        return
    with connect_to_ray(address) as ray:
        resources = ray.cluster_resources()
        cpu_count = round(resources.get("CPU", 0))
        if not cpu_count:
            raise AvdemoError(f"The Ray cluster at {address} has no CPUs; start a worker node.")
        can_use_gpu = bool(resources.get("GPU")) and settings.precision != "int8"
        uses_gpu = settings.device.startswith("cuda") if settings.device else can_use_gpu
        if uses_gpu and not resources.get("GPU"):
            raise AvdemoError(
                f"AVDEMO_DEVICE={settings.device}, but the Ray cluster at {address} has no GPU."
            )
        # With max_calls=0, a worker keeps its loaded models between files, as it does without a GPU.
        gpu_fraction = GPU_FRACTION_PER_WORKER if uses_gpu else 0
        decorator = ray.remote(num_cpus=1, num_gpus=gpu_fraction, max_calls=0, max_retries=MAX_RETRIES)
        environment = _build_worker_environment(uses_gpu, settings)
        submit_item = partial(decorator(_run_on_worker).remote, environment, function)
        queued_items = enumerate(items)
        pending_indices = {
            submit_item(item): index
            for index, item in islice(queued_items, PENDING_ITEMS_PER_CPU * cpu_count)
        }
        while pending_indices:
            (reference,), _ = ray.wait([*pending_indices])
            pending_indices |= {submit_item(item): index for index, item in islice(queued_items, 1)}
            try:
                result = ray.get(reference)
            except ray.exceptions.RayError as error:
                result = error
            yield pending_indices.pop(reference), result


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to the cluster at `address`."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError(
            "--ray needs Ray; install avdemo with its extra, as in pip install '.[ray]'."
        ) from error
    if address.strip() in ("", "local"):  # for which Ray would start a new cluster
        raise InputError(
            f"--ray must be a running cluster's address, such as 10.0.0.5:6379, or auto, got {address!r}."
        )
    try:
        if address != "auto":
            _check_connection(address)
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise AvdemoError(f"Could not connect to a Ray cluster at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _check_connection(address: str) -> None:
    """Ray itself would retry a mistyped address for many minutes."""
    url = urlsplit(address if "://" in address else f"//{address}")
    if not url.port:
        raise ValueError("the address has no port, such as :6379")
    socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()


def _build_worker_environment(uses_gpu: bool, settings: Settings) -> dict[str, str]:
    """Ray leaves every GPU visible to a task that requests none, and each worker would load onto GPU 0."""
    environment = (
        {"AVDEMO_DEVICE": "cuda"} if uses_gpu else {"AVDEMO_DEVICE": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    )
    # The worker records the request's digest, which matches the driver's only with the same setting.
    runner_variables = {kind.variable: settings.runner_names.get(kind, "") for kind in RunnerKind}
    return environment | runner_variables | {"AVDEMO_PRECISION": settings.precision or ""}


def _run_on_worker[Item](environment: dict[str, str], function: Callable[[Item], Any], item: Item) -> Any:
    os.environ.update(environment)
    return function(item)


def _export_clip_embedding(clip: Clip) -> dict[Any, Any]:
    from avdemo.features.clip_embedding import ClipEmbeddingExtractor
    from avdemo.runtime import resolve_runtime

    return resolve_runtime().features.export_entries(ClipEmbeddingExtractor(), clip)


def _wait_for_result(outcome: RequestOutcome) -> bool:
    """A network file system may take seconds to show what another machine wrote."""
    for delay_seconds in RESULT_POLL_DELAYS_SECONDS:
        time.sleep(delay_seconds)
        manifests = read_manifests(outcome.directory) if outcome.directory else []
        if any(manifest.summary == outcome.summary for manifest in manifests):
            return True
    return False
