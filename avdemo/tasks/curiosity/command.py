"""The hooks of `avdemo explore`: a run for each game, seed and reward, which resumes from its checkpoint."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Mapping
from itertools import product
from typing import Any, ClassVar

from avdemo.core.task_command import OptionValues, Summary, TaskCommand
from avdemo.errors import InputError


def parse_frame_count(text: str) -> int:
    """Parse 50000, 200k or 1.5M. Commas and underscores may separate thousands."""
    digits = re.sub(r"[,_](?=\d{3}(\D|$))", "", text.strip().lower())
    try:
        frame_count = float(digits.replace("k", "e3").replace("m", "e6"))
        if frame_count.is_integer():
            return int(frame_count)
    except ValueError:
        pass
    raise ArgumentTypeError(f"must be a whole number such as 50000, 200k or 1.5M, got {text!r}")


class ExploreCommand(TaskCommand):
    hidden_options = ("game", "checkpoint")
    argument_overrides: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "reward": {
            "choices": None,
            "metavar": "NAMES",
            "help": "the intrinsic rewards: any of she, icm, random (default: %(default)s)",
        },
        "frames": {
            "type": parse_frame_count,
            "help": "game frames to train on, such as 50000, 200k or 1.5M (default: %(default)s)",
        },
        "weights": {"metavar": "DIR", "help": "with --play: a directory of your own runs"},
    }
    uses_checkpoint = True

    @classmethod
    def add_arguments(cls, parser: ArgumentParser) -> None:
        parser.add_argument("games", nargs="*", metavar="GAME", help="such as qbert, or 'Space Invaders'")
        parser.add_argument(
            "--seeds",
            type=int,
            default=1,
            metavar="N",
            help="runs of each agent, with consecutive seeds from --seed (default: %(default)s)",
        )
        parser.add_argument("--list", action="store_true", help="list the games")

    @classmethod
    def get_resumable_step(cls, summary: Summary, run_options: OptionValues) -> int | None:
        if summary["task"] != "curiosity":
            return None
        settings = summary["settings"]
        is_same_run = all(settings[name] == run_options[name] for name in ("game", "reward", "seed"))
        return settings["frames"] if is_same_run and settings["frames"] <= run_options["frames"] else None

    def format_listing(self) -> str | None:
        from avdemo.tasks.curiosity.games import list_games

        return "\n".join(list_games()) if self.arguments.list else None

    def check_arguments(self) -> None:
        if not self.arguments.games:
            raise InputError("Name a game, as in `avdemo explore qbert`; --list names them all.")
        if self.arguments.weights and not self.arguments.play:
            raise InputError(
                "--weights goes with --play; to train a run further, give its -o and more --frames."
            )
        if self.arguments.seeds < 1:
            raise InputError(f"--seeds must be at least 1, got {self.arguments.seeds}.")

    def expand_runs(self, values: OptionValues) -> dict[str, OptionValues]:
        from avdemo.tasks.curiosity.games import resolve_game

        game_ids = [resolve_game(name) for name in self.arguments.games]
        seeds = range(values["seed"], values["seed"] + self.arguments.seeds)
        rewards = re.findall(r"[^,\s]+", values["reward"]) or [values["reward"]]
        infix = "-episode" if self.arguments.play else ""
        return {
            f"{game}-{reward}{infix}-{seed}": {**values, "game": game, "reward": reward, "seed": seed}
            for game, seed, reward in product(game_ids, seeds, rewards)
        }
