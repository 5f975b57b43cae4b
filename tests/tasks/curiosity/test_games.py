import pytest

from avdemo.tasks.curiosity.games import format_title, list_games, resolve_game


@pytest.mark.parametrize(
    ("name", "expected_game"),
    [
        ("Ms. Pac-Man", "ms_pacman"),
        ("MsPacman", "ms_pacman"),
        (" ms_pacman", "ms_pacman"),
        ("ALE/MsPacman-v5", "ms_pacman"),
        ("MsPacmanNoFrameskip-v4", "ms_pacman"),
        ("Montezuma's Revenge", "montezuma_revenge"),
        ("Yar's Revenge", "yars_revenge"),
    ],
)
def test_a_name_resolves_in_any_common_spelling(name, expected_game):
    assert resolve_game(name) == expected_game


def test_every_title_resolves_to_its_game():
    games = list_games()
    assert len(games) > 100
    assert [resolve_game(format_title(game)) for game in games] == games
