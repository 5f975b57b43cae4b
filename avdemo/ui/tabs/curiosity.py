"""The Curiosity tab."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import gradio as gr
from gradio.components import Component

from avdemo.core.timecode import format_time
from avdemo.errors import InputError
from avdemo.media import encode_jpeg, load
from avdemo.tasks.curiosity.comparison import (
    RunGroup,
    build_learning_curves,
    describe_comparison,
    format_score,
    group_scored_runs,
)
from avdemo.tasks.curiosity.emulator import is_emulator_installed
from avdemo.tasks.curiosity.episode import STEP_SECONDS, Episode
from avdemo.tasks.curiosity.games import format_title, list_games
from avdemo.tasks.curiosity.model import Reward
from avdemo.tasks.curiosity.pipeline import explore, play_game
from avdemo.tasks.curiosity.result import Exploration
from avdemo.tasks.curiosity.saved_runs import find_agent_files, read_runs
from avdemo.ui import player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.tab_controller import TabController, TabState
from avdemo.ui.view import Charts, Plot, Track, ViewSettings
from avdemo.visualization.learning_curves import Chart

DEFAULT_GAME = "qbert"
TRAINING_FRAMES = 100_000
MAX_SESSION_AGENTS = 8  # the least recently trained is evicted
THUMBNAIL_SIZE = 320, 210
REWARD_TRACK_HEIGHT = 48  # pixels
UNTRAINED_HINT = "No agent is trained for this game yet; press Train now."


@dataclass
class CuriosityTabState(TabState):
    seed: int = 0
    episode: Episode | None = None  # in the player
    training_run: Exploration | None = None  # whose charts are displayed; None for the shipped agents
    session_runs: dict[tuple[str, str], Exploration] = field(default_factory=dict)  # by game and reward

    def clear_results(self) -> None:
        self.episode = None
        self.training_run = None

    def store_run(self, run: Exploration) -> None:
        """Keep `run` for its game and reward, unless the stored one was trained for more frames."""
        key = run.game, run.reward
        if key in self.session_runs and self.session_runs[key].frames > run.frames:
            return
        other_items = [item for item in self.session_runs.items() if item[0] != key]
        self.session_runs = dict([*other_items, (key, run)][-MAX_SESSION_AGENTS:])


def build_curiosity_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "curiosity", CuriosityTabState())
    with gr.Row(elem_classes="settings", elem_id="curiosity-settings"):
        game_dropdown = gr.Dropdown(
            _list_game_choices(), value=DEFAULT_GAME, label="Game", container=False, scale=2, min_width=210
        )
        reward_choices = [(reward.label, str(reward)) for reward in Reward]
        reward_radio = gr.Radio(
            reward_choices, value=str(Reward.she), label="Agent", container=False, scale=5, min_width=300
        )
    with gr.Row(elem_classes="settings", equal_height=True):
        with gr.Column(scale=4, min_width=200, elem_classes="hint"):
            session_agent_checkbox = gr.Checkbox(
                True, label="Play my own agent, once trained", container=False
            )
        new_game_button, train_button = controller.add_buttons("New game", "Train now")
    controller.add_player("Episode and figures", empty_text="No intrinsic reward for this game")
    controller.add_model_card("curiosity")

    inputs: list[Component] = [game_dropdown, reward_radio, session_agent_checkbox]
    controller.bind_analysis(_play_episode, inputs, [], ignores_selection=True)
    controller.bind_job(_play_next_episode, inputs, [new_game_button.click])
    controller.bind_job(
        _train_agent,
        [game_dropdown, reward_radio],
        [train_button.click],
        get_initial_view=lambda _: {"is_training": True},
    )
    controller.bind_export(_export_result)
    return controller


def _list_game_choices() -> list[tuple[str, str]]:
    """Labels and names, starting with the games that have shipped agents."""
    shipped_games = {run.game for run in read_runs().values()}
    other_games = (
        [game for game in list_games() if game not in shipped_games] if is_emulator_installed() else []
    )
    choices = [(f"{format_title(game)} (trained)", game) for game in sorted(shipped_games)]
    return choices + [(format_title(game), game) for game in other_games]


def _play_next_episode(
    job: JobContext, state: CuriosityTabState, game: str, reward: str, use_session_agent: bool
) -> None:
    state.seed += 1
    _play_episode(job, state, game, reward, use_session_agent)


def _play_episode(
    job: JobContext, state: CuriosityTabState, game: str, reward: str, use_session_agent: bool
) -> None:
    state.clear_results()
    if use_session_agent and (game, reward) in state.session_runs:
        _play_session_agent(job, state, state.session_runs[game, reward])
    else:
        _play_shipped_agent(job, state, game, reward)


def _play_shipped_agent(job: JobContext, state: CuriosityTabState, game: str, reward: str) -> None:
    """Fall back to random play if no agent is shipped for `game`."""
    if shipped_runs := [run for run in read_runs().values() if run.game == game]:
        caption = describe_comparison(shipped_runs)
        job.update_view(
            charts=_build_chart_view(
                build_learning_curves(shipped_runs), caption, group_scored_runs(shipped_runs)
            )
        )
    has_agent = reward == Reward.random or reward in find_agent_files(game)
    episode = play_game(
        game,
        reward if has_agent else Reward.random,
        state.seed,
        progress=job.start_stage("Playing"),
        runtime=job.runtime,
    )
    _show_episode(job, episode, episode.reward.label)
    if not has_agent:
        is_trained = (game, reward) in state.session_runs
        hint = "Your own agent is unticked." if is_trained else UNTRAINED_HINT
        job.update_view(status=f"{hint} {episode.describe()}")
    state.episode = episode


def _play_session_agent(job: JobContext, state: CuriosityTabState, run: Exploration) -> None:
    job.update_view(charts=_build_chart_view(run.build_charts(), run.describe()))
    episode = run.play(state.seed, job.start_stage("Playing"))
    _show_episode(job, episode, f"Your own {run.reward.label}, {run.frames:,} frames")
    state.training_run = run
    state.episode = episode


def _train_agent(job: JobContext, state: CuriosityTabState, game: str, reward: str) -> None:
    def record_update(run: Exploration) -> None:
        # Stored at every update, so that Stop or another control does not discard the training so far.
        frame_count = int(run.sound_curve[-1][0])
        partial_run = replace(run, frames=frame_count)
        state.store_run(partial_run)
        job.update_view(charts=_build_chart_view(run.build_charts(), f"{run.reward.label}, from scratch"))
        state.training_run = partial_run

    state.clear_results()
    progress = job.start_stage(f"Training for {TRAINING_FRAMES:,} frames")
    run = explore(
        game,
        reward,
        TRAINING_FRAMES,
        state.seed,
        progress=progress,
        on_update=record_update,
        runtime=job.runtime,
    )
    _play_session_agent(job, state, run)


def _show_episode(job: JobContext, episode: Episode, agent_label: str) -> None:
    cache_key = episode.game, episode.seed, episode.actions.tolist()
    video_path = session_files.get_or_write_preview(
        cache_key, ".mp4", lambda path: episode.write_video(path, job.start_stage("Rendering"))
    )
    player.show_clip(load(video_path), job)
    cards = [
        player.create_card(
            (surprise.start, surprise.end),
            encode_jpeg(next(load(video_path, start=surprise.time).frames(size=THUMBNAIL_SIZE)).pixels),
            format_time(surprise.time),
            f"Reward {surprise.reward:.1f}",
            _format_points(surprise.points),
        )
        for surprise in episode.surprises
    ]
    job.update_view(
        result_cards=cards,
        tracks=_build_tracks(episode),
        method_label=agent_label,
        status=episode.describe(),
        is_training=False,
    )


def _format_points(points: float) -> str:
    if not points:
        return "No points"
    return f"{points:+,.0f} {'point' if abs(points) == 1 else 'points'}"


def _build_tracks(episode: Episode) -> list[Track]:
    point_spans = [
        (time, time + 2 * STEP_SECONDS, f"{points:+,.0f}", False, 1)
        for time, points in zip(episode.times.tolist(), episode.points.tolist(), strict=True)
        if points
    ]
    points_track = player.create_span_track("Points", point_spans)
    if not episode.rewards.any():
        return [points_track]
    surprise_spans = [
        (surprise.start, surprise.end, str(rank), True) for rank, surprise in enumerate(episode.surprises, 1)
    ]
    reward_track = player.create_curve_track(
        "Curiosity", episode.times, episode.rewards / episode.rewards.max()
    )
    return [
        player.create_span_track("Surprises", surprise_spans, is_playable=True),
        reward_track | {"height": REWARD_TRACK_HEIGHT},
        points_track,
    ]


def _build_chart_view(charts: Sequence[Chart], caption: str, groups: Sequence[RunGroup] = ()) -> Charts:
    """The scores of `groups` annotate the legend of the first chart."""
    notes = {
        group.reward.label: f"{format_score(group.mean_score)} "
        f"({format_score(min(group.scores))} to {format_score(max(group.scores))})"
        for group in groups
    }
    plots = [
        Plot(title=title, frame_count=frame_count, series=series, notes=notes if index == 0 else {})
        for index, (title, frame_count, series) in enumerate(charts)
    ]
    return Charts(caption=caption, plots=plots)


def _export_result(job: JobContext, state: CuriosityTabState, view_settings: ViewSettings) -> list[Path]:
    progress = job.start_stage("Exporting")
    if state.training_run:
        paths = state.training_run.save(
            session_files.create_output_directory(), progress, episode=state.episode
        )
        description = state.training_run.describe()
    elif state.episode:
        paths = state.episode.save(session_files.create_output_directory(), progress)
        description = state.episode.describe()
    else:
        raise InputError("There is nothing to export yet; let a game or a training finish first.")
    job.update_view(status=f"{description} The export is below.")
    return paths
