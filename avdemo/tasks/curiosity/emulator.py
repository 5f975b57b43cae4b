"""The import of ale-py, which is not installed on a Python version that it has no build for."""

import platform
from functools import cache
from importlib.util import find_spec
from typing import Any

import gymnasium

from avdemo.errors import ModelError


def is_emulator_installed() -> bool:
    return find_spec("ale_py") is not None


@cache
def import_emulator() -> Any:
    """Return the `ale_py` module, with its games registered in Gymnasium."""
    if not is_emulator_installed():
        raise ModelError(
            f"Curiosity needs ale-py, which is not installed for Python {platform.python_version()}; "
            "install avdemo on Python 3.14, as `make install` does."
        )
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)  # suppresses the startup banner
    gymnasium.register_envs(ale_py)
    return ale_py
