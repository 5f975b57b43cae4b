from avdemo.core.task_options import TaskOptions, declare_option
from avdemo.core.task_spec import BenchmarkSpec, TaskSpec


class BrightnessOptions(TaskOptions):
    gain: float = declare_option(1.0, help="multiplies the result", minimum=0, maximum=10)


TASK_SPECS = [
    TaskSpec(
        name="brightness",
        summary="measure the brightness of each clip's first frame",
        function="avdemo.tasks.brightness.pipeline:measure_brightness",
        options_type=BrightnessOptions,
        input_help="a video",
        media_types=("video",),
        benchmark=BenchmarkSpec(options={"gain": "2"}),
    )
]
