"""The games of ale-py: their IDs, titles and lookup by name."""

import difflib
import re
from functools import cache

import gymnasium

from avdemo.errors import InputError
from avdemo.tasks.curiosity.emulator import import_emulator

IRREGULAR_TITLES = {
    "ms_pacman": "Ms. Pac-Man",
    "pacman": "Pac-Man",
    "qbert": "Q*bert",
    "et": "E.T.",
    "montezuma_revenge": "Montezuma's Revenge",
}
MAX_SUGGESTIONS = 3
MIN_SUBSTRING_LENGTH = 3


@cache
def list_games() -> list[str]:
    """Return the IDs of the single-player games, such as "ms_pacman"."""
    import_emulator()
    return sorted(spec.kwargs["game"] for spec in gymnasium.registry.values() if spec.namespace == "ALE")


def format_title(game: str) -> str:
    return IRREGULAR_TITLES.get(game, game.replace("_", " ").title())


def resolve_game(name: str) -> str:
    """Return the ID for a name such as "Ms. Pac-Man", "MsPacman" or "ALE/MsPacman-v5"."""
    games_by_key = {
        _normalize_name(alias): game for game in list_games() for alias in (game, format_title(game))
    }
    query = _normalize_name(name)
    if query in games_by_key:
        return games_by_key[query]
    if query in map(_normalize_name, import_emulator().roms.get_all_rom_ids()):
        raise InputError(f"{name} needs two players; choose another game.")
    similar_keys = [key for key in games_by_key if len(query) >= MIN_SUBSTRING_LENGTH and query in key]
    similar_keys += difflib.get_close_matches(query, games_by_key)
    suggestions = list(dict.fromkeys(format_title(games_by_key[key]) for key in similar_keys))
    hint = "`avdemo explore --list` names them all."
    if suggestions:
        hint = f"did you mean {' or '.join(suggestions[:MAX_SUGGESTIONS])}?"
    raise InputError(f"There is no game “{name}”; {hint}")


def _normalize_name(name: str) -> str:
    return re.sub(r"^ale/|(noframeskip)?-v\d$|[\W_]", "", name.strip().lower())
