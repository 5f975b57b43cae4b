"""A stand-in for ZeroGPU's `spaces` package, with the same restrictions.

A decorated function runs in a forked worker, which is reused for a few calls and killed after `duration`.
Arguments and results are pickled, and an exception comes back as its class name. An encoder that was loaded
in the main thread is on the GPU, and raises if it runs in the server process.

Each call appends its duration to STAND_IN_LOG. A .json file beside that log may set "call_limit", the number
of lines from which calls are refused, and "token_seconds", the lifetime of a request's token.
"""

import json
import math
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from pathlib import Path
from threading import current_thread, main_thread
from weakref import WeakSet

import psutil
import torch
from gradio.context import LocalContext

MAX_CALLS_PER_WORKER = 20
WORKER_IDLE_TIMEOUT_SECONDS = 60
GPU_MODULE_NAMES = "SiglipVisionEmbeddings", "WhisperEncoderLayer", "WhisperDecoderLayer"
LOG_PATH = Path(os.environ["STAND_IN_LOG"])
SERVER_PID = os.getpid()
DURATION_FACTOR = 10  # the "GPU" here is a shared CPU

_gpu_modules = WeakSet()
_token_times = {}  # by event ID


def _record_gpu_module(parent, name, module):
    if type(module).__name__ in GPU_MODULE_NAMES and current_thread() is main_thread():
        _gpu_modules.add(module)


def _require_worker_process(module, inputs):
    assert module not in _gpu_modules or os.getpid() != SERVER_PID, "CUDA was used outside spaces.GPU"


def _check_limits():
    limits_path = LOG_PATH.with_suffix(".json")
    limits = json.loads(limits_path.read_text()) if limits_path.exists() else {}
    event_id = LocalContext.event_id.get(None)
    if event_id is None:
        raise RuntimeError("The call has no request, and so no user's token.")
    token_time = _token_times.setdefault(event_id, time.monotonic())
    if time.monotonic() - token_time >= limits.get("token_seconds", math.inf):
        raise RuntimeError("Expired ZeroGPU proxy token")
    if len(LOG_PATH.read_text().splitlines()) >= limits.get("call_limit", math.inf):
        raise RuntimeError('You have exceeded your ZeroGPU runs limit. <a href="/pro">Subscribe</a>.')


torch.cuda.is_available = lambda: True  # as on ZeroGPU, although using it fails
torch.nn.modules.module.register_module_module_registration_hook(_record_gpu_module)
torch.nn.modules.module.register_module_forward_pre_hook(_require_worker_process)


def _run_worker(function, pipe):
    # An inherited socket would stay open after the server has closed it.
    for connection in psutil.Process().net_connections("tcp"):
        os.close(connection.fd)
    with ThreadPoolExecutor(1) as executor:  # OpenMP's threads do not survive a fork
        for _ in range(MAX_CALLS_PER_WORKER):
            if not pipe.poll(WORKER_IDLE_TIMEOUT_SECONDS):
                return
            future = executor.submit(copy_context().run, function, *pipe.recv())
            error = future.exception()
            pipe.send((type(error).__name__, None) if error else (None, future.result()))


class _Worker:
    def __init__(self, function):
        context = multiprocessing.get_context("fork")
        self._pipe, worker_pipe = context.Pipe()
        self._process = context.Process(target=_run_worker, args=(function, worker_pipe), daemon=True)
        self._process.start()
        worker_pipe.close()
        self._call_count = 0

    def is_usable(self):
        return self._call_count < MAX_CALLS_PER_WORKER and self._process.is_alive()

    def call_function(self, arguments, timeout_seconds):
        self._call_count += 1
        self._pipe.send(arguments)
        if not self._pipe.poll(timeout_seconds):
            self._process.kill()
            raise RuntimeError("GPU task aborted")
        error_name, result = self._pipe.recv()
        if error_name:
            raise RuntimeError(error_name)
        return result


def GPU(duration):
    def decorate_function(function):
        idle_workers = []

        @wraps(function)
        def call_in_worker(*arguments):
            _check_limits()
            worker = idle_workers.pop() if idle_workers else None
            if not (worker and worker.is_usable()):
                worker = _Worker(function)
            with LOG_PATH.open("a") as log:
                print(duration(*arguments), file=log)
            result = worker.call_function(arguments, DURATION_FACTOR * duration(*arguments))
            idle_workers.append(worker)
            return result

        return call_in_worker

    return decorate_function
