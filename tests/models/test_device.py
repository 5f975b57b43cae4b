import numpy as np
import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode

import avdemo
from avdemo.models.base import ImageOutput
from avdemo.models.device import CPU, DeviceContext
from avdemo.models.gpu_session import open_gpu_session
from avdemo.models.hub import HubModel
from avdemo.models.siglip import SiglipEncoder
from avdemo.models.whisper_encoder import WhisperAudioEncoder


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory.\nDetails"), TypeError("float64")]
)
def test_a_job_finishes_on_the_cpu_after_a_gpu_error_and_the_next_job_retries(error, caplog):
    errors = [error]

    def get_device_type(placement):
        if errors:
            raise errors.pop()
        return placement.device.type

    run_on_device = DeviceContext("cuda").register_function(get_device_type)
    with open_gpu_session() as session:
        assert [run_on_device(), run_on_device()] == ["cpu", "cpu"]
    reason = str(error).splitlines()[0].rstrip(".")
    assert (
        session.append_notice("Done.")
        == f"Done. This ran on the CPU, since the GPU was unavailable: {reason}."
    )
    assert caplog.text.count(reason) == 1
    with open_gpu_session() as session:
        assert run_on_device() == "cuda"
    assert session.append_notice("Done.") == "Done."


def test_an_error_that_is_not_the_gpus_reaches_the_caller():
    def raise_error(placement):
        raise RuntimeError("shape mismatch")

    with pytest.raises(RuntimeError, match="shape mismatch"):
        DeviceContext("cuda").run_locally(raise_error)


def test_gpu_that_cannot_run_a_kernel_falls_back_to_cpu_with_a_notice(monkeypatch, caplog):
    def fail_on_gpu(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda")
    )
    monkeypatch.setattr(torch, "ones", fail_on_gpu)
    assert DeviceContext().device == CPU
    assert "no kernel image" in caplog.text


def test_invalid_device_name_is_reported():
    with pytest.raises(avdemo.InputError, match=r"AVDEMO_DEVICE.*got 'gpu'"):
        _ = DeviceContext("gpu").device


def test_every_tensor_of_the_encoders_is_on_the_gpu(monkeypatch):
    """Meta tensors have no data, and raise if an operation mixes them with CPU tensors, as CUDA's do."""

    def build_network(hub_model, class_name, placement):
        network_class = getattr(transformers, class_name)
        with placement.device:
            return network_class(network_class.config_class()).to(placement.precision.dtype)

    monkeypatch.setattr(HubModel, "load_network", build_network)
    monkeypatch.setattr("torch.fx.experimental._config.meta_nonzero_assume_all_nonzero", True)
    context = DeviceContext("meta")
    images = torch.zeros(2, 96, 128, 3, dtype=torch.uint8)
    image_encoder = SiglipEncoder(context)
    outputs = [WhisperAudioEncoder(context).encode_batch(context.placement, torch.zeros(2, 16_000), 2)]
    for output in ImageOutput:
        outputs += image_encoder.encode_batch(context.placement, images, output).values()
    assert {tensor.device.type for tensor in outputs} == {"meta"}


@pytest.mark.parametrize("output", ImageOutput)
def test_image_encoder_creates_no_empty_tensor(real_runtime, output):
    """MPS rejects them."""
    encoder = real_runtime.encoders.image
    encoder.load()
    sizes = []

    class RecordSizes(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                sizes.append(result.numel())
            return result

    with RecordSizes():
        encoder.encode_images(np.zeros((1, 64, 64, 3), np.uint8), output)
    assert min(sizes) > 0
