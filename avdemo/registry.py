"""Every task, by name. Imports no NumPy or torch.

To add a task, write its package with a `spec.py` that defines TASK_SPECS, and add it to TASK_PACKAGES.
"""

from importlib import import_module

from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec

TASK_PACKAGES = (
    "localization",
    "grounding",
    "events",
    "speakers",
    "foley",
    "emotion",
    "matching",
    "clustering",
    "spatial",
    "curiosity",
)
TASKS: dict[str, TaskSpec] = {}
TRAINERS: dict[str, TrainerSpec] = {}
EVALUATORS: dict[str, EvaluatorSpec] = {}
BENCHMARKS: dict[str, BenchmarkSpec] = {}


def register_package(package_name: str) -> None:
    """Add the TASK_SPECS of `avdemo.tasks.PACKAGE_NAME.spec` to the tables above."""
    for task in import_module(f"avdemo.tasks.{package_name}.spec").TASK_SPECS:
        TASKS[task.name] = task
        TRAINERS.update(task.trainers)
        if task.evaluator:
            EVALUATORS[task.evaluator.name] = task.evaluator
        if task.benchmark:
            BENCHMARKS[task.name] = task.benchmark


def get_task_by_function(function_name: str) -> TaskSpec:
    """Return the task whose function has this name, by which requests and result.json refer to it."""
    return {task.function_name: task for task in TASKS.values()}[function_name]


for _package_name in TASK_PACKAGES:
    register_package(_package_name)
# Several tasks share the sound classifiers, so none declares their trainers or their evaluator.
TRAINERS["sound-tagger"] = TrainerSpec(
    "avdemo.training.sound_tagger:train_sound_tagger", ("seed", "projection")
)
EVALUATORS["sounds"] = EvaluatorSpec(
    "sounds", "avdemo.training.sound_evaluation:evaluate_sounds", ("split", "projection")
)
TRAINERS["sound-projection"] = TrainerSpec(
    "avdemo.training.sound_classifier:train_sound_classifier", ("seed",)
)
