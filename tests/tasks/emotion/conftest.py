import shutil

import pytest

from tests.fakes import create_fake_runtime
from tests.tasks.emotion.synthetic_clips import write_probe_weights


@pytest.fixture(scope="package")
def emotion_runtime(runtime, cache_directory, fake_weights_directory, tmp_path_factory):
    """Fake encoders, with default weights that classify the clips of `synthetic_clips`."""
    directory = tmp_path_factory.mktemp("emotion-weights")
    shutil.copytree(fake_weights_directory, directory, dirs_exist_ok=True)
    write_probe_weights(runtime, directory)
    return create_fake_runtime(cache_directory, directory)
