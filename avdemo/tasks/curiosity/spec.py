"""The declaration of `explore` and `play_game`."""

from pathlib import Path

from avdemo.core.task_options import (
    TaskOptions,
    declare_option,
    declare_seed,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, InputMode, TaskSpec

DEFAULT_FRAMES = 200_000
MAX_FRAMES = 400_000_000


class GameOptions(TaskOptions):
    game: str = declare_option(help="such as qbert, or 'Space Invaders'", metavar="GAME")
    reward: str = declare_option("she", help="the intrinsic reward", choices=("she", "icm", "random"))
    seed: int = declare_seed()

    def check_values(self) -> None:
        from avdemo.tasks.curiosity.games import resolve_game

        resolve_game(self.game)


class ExploreOptions(GameOptions):
    frames: int = declare_option(
        DEFAULT_FRAMES,
        help="game frames to train on",
        minimum=1,
        maximum=MAX_FRAMES,
        endpoint_default=50_000,
        server_limit="frames",
    )
    checkpoint: Path | None = declare_option(
        None, help="a file to resume from and to keep up to date", metavar="FILE", local_only=True
    )


class PlayOptions(GameOptions):
    weights: Path | str | None = declare_weights("a directory of your own runs")


TASK_SPECS = [
    TaskSpec(
        name="explore",
        summary="train an agent on an Atari game by curiosity",
        function="avdemo.tasks.curiosity.pipeline:explore",
        options_type=ExploreOptions,
        load_options_type=TaskOptions,
        input_mode=InputMode.NONE,
        command="avdemo.tasks.curiosity.command:ExploreCommand",
        endpoint_order=("game", "reward", "frames", "seed"),
        evaluator=EvaluatorSpec(
            "curiosity", "avdemo.tasks.curiosity.evaluate:evaluate_curiosity", (), requires_data=False
        ),
        benchmark=BenchmarkSpec(argument="qbert", command_flags=("--play",)),
    ),
    TaskSpec(
        name="play",
        summary="record a game by a trained agent",
        function="avdemo.tasks.curiosity.pipeline:play_game",
        options_type=PlayOptions,
        load_options_type=TaskOptions,
        input_mode=InputMode.NONE,
        parent_command="explore",
        endpoint_order=("game", "reward", "seed"),
    ),
]
