"""Commands on a one-machine Ray cluster that is configured to contact no other address."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from huggingface_hub.constants import HF_HOME

from avdemo.batch import executors
from avdemo.cli import main
from avdemo.settings import Settings

CLUSTER_START_TIMEOUT_SECONDS = 120
RAY_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # otherwise Ray reports that the statistics are disabled
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # otherwise Ray replaces 127.0.0.1 with an external address
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
}
WORKER_CRASH_SCRIPT = """
import os, sys
from pathlib import Path
from avdemo.batch.executors import map_on_ray
from avdemo.settings import Settings

def crash_on_first_attempt(path):
    if not path.exists():
        path.touch()
        os._exit(1)
    return path.name

print(list(map_on_ray(sys.argv[1], crash_on_first_attempt, [Path("marker").absolute()], Settings())))
"""


@pytest.fixture(scope="module")
def cluster_address(tmp_path_factory):
    """A cluster of one CPU, with a feature cache that the driver does not share."""
    home = tmp_path_factory.mktemp("ray")
    # Even without statistics, Ray probes the cloud metadata addresses unless this file names a provider.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        port = port_probe.getsockname()[1]
    environment = os.environ | RAY_VARIABLES
    environment |= {"HOME": str(home), "HF_HOME": HF_HOME, "AVDEMO_CACHE": str(home / "cache")}
    environment |= {"PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
    command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
    command += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=100000000"]
    log_path = home / "log"
    with log_path.open("w") as log_file:
        head_process = psutil.Popen(command, env=environment, stdout=log_file, stderr=log_file, cwd=home)
    try:
        deadline = time.monotonic() + CLUSTER_START_TIMEOUT_SECONDS
        while "runtime started" not in log_path.read_text():
            if head_process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"Ray did not start: {log_path.read_text()}")
            time.sleep(0.2)
        yield f"127.0.0.1:{port}"
    finally:
        if head_process.poll() is None:
            for process in [*head_process.children(recursive=True), head_process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        head_process.wait()


def run_driver(directory, *python_arguments):
    """Run Python in a subprocess, since Ray reads RAY_VARIABLES on import. Return its standard output."""
    environment = os.environ | RAY_VARIABLES
    environment |= {"AVDEMO_CACHE": str(directory / "cache"), "AVDEMO_PRECISION": "float32"}
    command = [sys.executable, *python_arguments]
    return subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True).stdout


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


def read_summary_without_hashes(path):
    """The last bits of the arrays, and so their hashes, depend on a worker's thread count."""
    return json.loads(path.read_text()) | {"hashes": None, "checksum": None}


@pytest.mark.slow
def test_an_item_is_retried_after_its_worker_dies(cluster_address, tmp_path):
    assert "[(0, 'marker')]" in run_driver(tmp_path, "-c", WORKER_CRASH_SCRIPT, cluster_address)


@pytest.mark.slow
def test_a_cluster_saves_the_same_results_as_a_local_run(
    cluster_address, clip_directory, tmp_path, monkeypatch, real_runtime, capsys
):
    (clip_directory / "=1+1.mp4").unlink()
    arguments = ["localize", "clips", "--no-overlay", "-o", "out"]
    output = run_driver(tmp_path, "-m", "avdemo", *arguments, "--ray", cluster_address)
    assert "2 done, 1 passed over, 1 failed." in output
    monkeypatch.chdir(tmp_path)
    main([*arguments[:-1], "local"], real_runtime)
    assert list_files(Path("out")) == list_files(Path("local"))
    for name in ("a/clip", "b/clip"):
        remote_maps, local_maps = (np.load(Path(root, name, "maps.npz"))["maps"] for root in ("out", "local"))
        np.testing.assert_allclose(remote_maps, local_maps, atol=0.02)
        expected_summary = read_summary_without_hashes(Path("local", name, "result.json"))
        assert read_summary_without_hashes(Path("out", name, "result.json")) == expected_summary
    main(arguments, real_runtime)
    assert "2 done before" in capsys.readouterr().out


@pytest.mark.slow
def test_a_clip_set_gets_the_same_result_with_embeddings_from_a_cluster(
    cluster_address, clip_directory, tmp_path, monkeypatch, real_runtime
):
    arguments = ["match", "clips/a", "clips/b", "clips/bark.wav", "--matrix"]
    output = run_driver(tmp_path, "-m", "avdemo", *arguments, "-o", "out", "--ray", cluster_address)
    assert "3 sounds against 2 pictures" in output
    monkeypatch.chdir(tmp_path)
    assert main([*arguments, "-o", "local"], real_runtime) == 0
    expected_summary = read_summary_without_hashes(Path("local/matrix/result.json"))
    assert read_summary_without_hashes(Path("out/matrix/result.json")) == expected_summary


def test_the_driver_encodes_no_clip_that_a_worker_has_embedded(
    clip_directory, tmp_path, monkeypatch, runtime, isolated_runtime
):
    def map_on_fake_worker(address, function, items, settings):
        with monkeypatch.context() as patch:
            patch.setattr("avdemo.runtime.resolve_runtime", lambda: runtime)
            yield from enumerate(map(function, items))

    monkeypatch.setattr(executors, "map_on_ray", map_on_fake_worker)
    arguments = ["match", str(clip_directory / "a"), str(clip_directory / "b"), "--matrix"]
    assert main([*arguments, "-o", str(tmp_path / "out"), "--ray", "unused"], isolated_runtime) == 0
    assert isolated_runtime.encoders.image.batch_sizes == []


def test_an_address_without_a_cluster_is_refused_and_no_cluster_is_started(clip_directory, tmp_path, capsys):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        expected_messages = {
            "local": "running cluster's",
            "127.0.0.1": "no port",
            f"127.0.0.1:{unconnected_socket.getsockname()[1]}": "refused",
        }
        for address, expected_message in expected_messages.items():
            assert main(["events", str(clip_directory), "-o", str(tmp_path), "--ray", address]) == 1
            assert expected_message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "expected_gpu_count", "expected_worker_settings"),
    [
        (Settings(), 0.25, ("cuda", None, "0,1")),
        (Settings(device="cpu"), 0, ("cpu", None, "")),
        (Settings(precision="int8"), 0, ("cpu", "int8", "")),
        (Settings(device="cuda:1", precision="float32"), 0.25, ("cuda", "float32", "0,1")),
    ],
)
def test_a_worker_requests_a_gpu_or_sees_none(
    monkeypatch, settings, expected_gpu_count, expected_worker_settings
):
    ray = Mock()
    ray.cluster_resources.return_value = {"CPU": 4, "GPU": 2}
    ray.remote.return_value = lambda function: Mock(remote=function)
    ray.wait.side_effect = lambda references: (references[:1], references[1:])
    ray.get.side_effect = lambda reference: reference
    monkeypatch.setattr(executors, "connect_to_ray", lambda address: nullcontext(ray))
    monkeypatch.setenv("AVDEMO_DEVICE", "")
    monkeypatch.setenv("AVDEMO_PRECISION", "int8")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")

    def read_worker_settings(item):
        worker_settings = Settings.from_environment()
        return worker_settings.device, worker_settings.precision, os.environ["CUDA_VISIBLE_DEVICES"]

    results = list(executors.map_on_ray("unused", read_worker_settings, ["clip"], settings))
    assert results == [(0, expected_worker_settings)]
    assert ray.remote.call_args.kwargs["num_gpus"] == expected_gpu_count
