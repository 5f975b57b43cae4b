"""Record the golden outputs: `python -m tests.golden.record [CASE...]`."""

import json
import sys
from dataclasses import replace

from avdemo.runtime import Runtime
from avdemo.settings import Settings
from tests.golden.cases import CASES, OUTPUTS_PATH


def main():
    runtime = Runtime(replace(Settings.from_environment(), device="cpu", precision="float32"))
    outputs = json.loads(OUTPUTS_PATH.read_text())
    for name in sys.argv[1:] or CASES:
        outputs[name] = CASES[name](runtime=runtime)
    lines = [f"{json.dumps(name)}: {json.dumps(outputs[name], default=float)}" for name in CASES]
    OUTPUTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
