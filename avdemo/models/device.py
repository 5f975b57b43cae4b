"""Where the networks run, at what precision, and their fallback to the CPU."""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from avdemo.core.choices import ChoiceEnum
from avdemo.errors import InputError, ModelError
from avdemo.models.gpu_lease import serve_requests
from avdemo.models.gpu_session import join_gpu_session

CPU = torch.device("cpu")
# Memory, driver and kernel errors; a dtype that MPS lacks; a build of torch without the backend.
GPU_ERRORS = (RuntimeError, TypeError, AssertionError)

DeviceExecutor = Callable[[Callable[..., Any]], Callable[..., Any]]
"""Wraps a function so that it runs in a forked process that has the GPU, as `spaces.GPU` does.

The function's first argument is the number of seconds for which it needs the GPU.
"""


class Precision(ChoiceEnum):
    float32 = "float32"
    float16 = "float16"
    bfloat16 = "bfloat16"
    int8 = "int8"  # in the image encoder's linear layers, and float32 elsewhere

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self is Precision.int8 else getattr(torch, self)


class Placement(NamedTuple):
    device: torch.device
    precision: Precision


# float32 is at least as exact as any GPU precision, so its features may be cached under the GPU's key.
FALLBACK_PLACEMENT = Placement(CPU, Precision.float32)


class DeviceContext:
    """The device and precision of a set of encoders, both selected on first use.

    Args:
        device: A torch device name, or None for CUDA, else MPS, else the CPU.
        precision: A `Precision`, or None for the fastest that the device supports.
        executor: Runs the registered functions in another process, which then is the only user of the GPU.
    """

    def __init__(
        self, device: str | None = None, precision: str | None = None, executor: DeviceExecutor | None = None
    ) -> None:
        self._device_name = device or ("cuda" if executor else None)
        self._requested_precision = Precision(precision) if precision else None
        self._functions: list[Callable[..., Any]] = []

        def lease_gpu(duration_seconds: int, address: str) -> None:
            serve_requests(self._run_function, duration_seconds, address)

        self._lease_function = executor(lease_gpu) if executor else None

    @cached_property
    def device(self) -> torch.device:
        """The device of the image, audio and speech encoders."""
        if self._device_name is None:
            return _select_default_device()
        try:
            return torch.device(self._device_name)
        except RuntimeError:
            raise InputError(
                f"device (AVDEMO_DEVICE) must be a name such as cpu or cuda:1, got {self._device_name!r}."
            ) from None

    @property
    def local_device(self) -> torch.device:
        """The device for work that is too small or too frequent for the executor, such as one query."""
        return CPU if self._lease_function else self.device

    @cached_property
    def placement(self) -> Placement:
        return Placement(self.device, self.select_precision(self.device))

    @cached_property
    def local_placement(self) -> Placement:
        return Placement(self.local_device, self.select_precision(self.local_device))

    def select_precision(self, device: torch.device) -> Precision:
        """Return the requested precision, or else the fastest one on `device`."""
        capabilities = torch.cpu.get_capabilities()
        supports_int8 = device.type == "cpu" and capabilities.get("avx2")
        if self._requested_precision is Precision.int8 and not supports_int8:
            raise ModelError(f"precision (AVDEMO_PRECISION) int8 needs an x86 CPU with AVX2, got {device}.")
        if self._requested_precision:
            return self._requested_precision
        if device.type != "cpu":
            return Precision.float16
        # Emulated bfloat16 is several times slower than float32, and oneDNN may be capped at an older ISA.
        has_bfloat16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
        if has_bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return Precision.bfloat16
        return Precision.int8 if supports_int8 else Precision.float32

    def register_function[R](self, function: Callable[..., R]) -> Callable[..., R]:
        """Like `run_locally`, but return a wrapper that runs `function` through the executor, if any.

        Register it before the executor forks. Its other arguments and its result must be picklable.
        """
        index = len(self._functions)
        self._functions.append(function)
        if self._lease_function is None:
            return partial(self.run_locally, function)
        lease_function = self._lease_function

        def run_remotely(*arguments: Any) -> R:
            with join_gpu_session() as session:
                if not session.failure:
                    try:
                        return session.send_request(lease_function, index, *arguments)
                    except Exception as error:  # an executor has exception classes of its own
                        session.record_failure(error)
            return _run_in_inference_mode(function, FALLBACK_PLACEMENT, *arguments)

        return run_remotely

    def run_locally[R](self, function: Callable[..., R], *arguments: Any) -> R:
        """Return `function(placement, *arguments)`, computed in inference mode on `local_device`.

        If a GPU fails, this call and the rest of the `GpuSession` run on FALLBACK_PLACEMENT.
        """
        if self.local_device.type == "cpu":
            return _run_in_inference_mode(function, self.local_placement, *arguments)
        with join_gpu_session() as session:
            if not session.failure:
                try:
                    return _run_in_inference_mode(function, self.local_placement, *arguments)
                except GPU_ERRORS as error:
                    session.record_failure(error)
        return _run_in_inference_mode(function, FALLBACK_PLACEMENT, *arguments)

    def _run_function(self, index: int, *arguments: Any) -> Any:
        return _run_in_inference_mode(self._functions[index], self.placement, *arguments)


@torch.inference_mode()
def _run_in_inference_mode[R](function: Callable[..., R], placement: Placement, *arguments: Any) -> R:
    return function(placement, *arguments)


def _select_default_device() -> torch.device:
    """Return the accelerator if it can run a kernel. torch reports unsupported GPUs as available."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return CPU
    try:
        torch.ones(1, device=accelerator).add(1).item()
    except RuntimeError as error:
        logging.getLogger(__name__).warning(
            "Using the CPU, since torch %s cannot run on this %s device: %s",
            torch.__version__,
            accelerator.type,
            str(error).partition("\n")[0],
        )
        return CPU
    return accelerator
