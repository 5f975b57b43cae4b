"""Python 3.15 has no ale-py."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys
sys.modules["ale_py"] = None
from avdemo.cli import main
from avdemo.ui.app import build_app
build_app(tab_names=["Curiosity"])
sys.exit(main(["explore", "qbert", "--frames", "1000"]))
"""


@pytest.mark.slow
def test_without_ale_py_the_page_builds_and_curiosity_says_what_it_needs(tmp_path):
    process = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert "avdemo: Curiosity needs ale-py" in process.stderr
