"""A Runtime for Hugging Face's ZeroGPU, which attaches a GPU to a forked process for one call at a time.

Only the encoders' forward passes run there. Decoding, flow, the heads and the cache stay in the server
process, so an encoded clip uses none of the user's quota.
"""

import html
import os
import re
from collections.abc import Callable
from typing import Any

import torch

from avdemo.errors import ModelError
from avdemo.runtime import Runtime


def is_available() -> bool:
    return os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")


def create_runtime() -> Runtime:
    """Call it in the main thread before the launch, when ZeroGPU registers the loaded networks."""
    runtime = Runtime(executor=_wrap_function)
    # ZeroGPU reports CUDA as available, so an optimizer step would initialize it in the server process.
    torch.accelerator.current_accelerator = lambda check_available=False: None
    for encoder in runtime.encoders.image, runtime.encoders.audio, runtime.encoders.speech:
        encoder.load()
    return runtime


def _wrap_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """The DeviceExecutor. Its errors have ZeroGPU's message as plain text."""
    import spaces

    gpu_function = spaces.GPU(duration=lambda duration_seconds, address: duration_seconds)(function)

    def call_on_gpu(*arguments: Any) -> Any:
        try:
            return gpu_function(*arguments)
        except Exception as error:  # the classes differ between versions of `spaces`
            html_message = str(getattr(error, "message", error))
            raise ModelError(html.unescape(re.sub("<[^>]*>", "", html_message))) from error

    return call_on_gpu
