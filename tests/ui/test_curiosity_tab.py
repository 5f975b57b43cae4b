import json
import re

import pytest
from playwright.sync_api import expect

from avdemo.tasks.curiosity.model import Reward
from avdemo.tasks.curiosity.result import Exploration
from avdemo.ui.tabs.curiosity import MAX_SESSION_AGENTS, CuriosityTabState
from tests.ui.browser_actions import download_export, get_video_property, open_tab, wait_for_status
from tests.ui.contrast import find_low_contrast_text


@pytest.fixture
def curiosity_page(page):
    open_tab(page, "Curiosity")
    wait_for_status(page, re.compile(r"See Hear Explore scores [\d,]+ in .* of Q\*bert"))
    return page


@pytest.mark.slow
def test_the_shipped_agents_play_and_an_episode_is_exported(curiosity_page):
    page = curiosity_page
    expect(page.locator(".charts figcaption:visible")).to_contain_text("random play")
    expect(page.locator(".chart:visible .line")).to_have_count(6)
    cards = page.locator(".result-cards .card:visible")
    expect(cards).to_have_count(5)
    assert get_video_property(page, "paused")
    assert find_low_contrast_text(page) == []
    minutes, seconds = map(float, cards.first.locator("b").inner_text().split(":"))
    cards.first.click()
    expect(cards.first).to_have_class(re.compile("current"))
    assert abs(get_video_property(page, "currentTime") - 60 * minutes - seconds) < 1

    page.get_by_role("radio", name="Random play").press("Space")
    wait_for_status(page, "Random play scores")
    page.get_by_role("button", name="Export").click()
    summary = json.loads(download_export(page, "result.json").read_text())
    assert summary["settings"] == {"game": "qbert", "reward": "random"}
    assert summary["episode"]["surprises"]

    page.get_by_role("radio", name="See Hear Explore").check()
    page.get_by_label("Game", exact=True).fill("Asterix")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    wait_for_status(page, re.compile("No agent is trained for this game yet.*Asterix"))


@pytest.mark.slow
def test_training_continues_after_a_tab_switch_and_its_agent_plays_new_games(curiosity_page):
    page = curiosity_page
    agent_label = page.locator(".method-label:visible")
    page.get_by_role("button", name="Train now").click()
    expect(page.locator(".chart:visible", has_text="most repeated sounds")).to_be_visible()
    open_tab(page, "Locate")
    expect(page.locator(".charts:visible")).to_have_count(0)
    open_tab(page, "Curiosity")
    curve = page.locator(".chart:visible .line").last
    expect(curve).not_to_have_attribute("d", curve.get_attribute("d"))
    expect(page.locator(".charts figcaption:visible")).to_contain_text("from scratch")
    page.get_by_role("button", name="Stop").click()
    wait_for_status(page, "Stopped")

    page.get_by_role("button", name="New game").click()
    expect(agent_label).to_contain_text("Your own See Hear Explore")
    wait_for_status(page, "See Hear Explore scores")
    page.get_by_label("Play my own agent").uncheck()
    expect(agent_label).to_have_text("See Hear Explore")
    page.get_by_label("Play my own agent").check()
    expect(agent_label).to_contain_text("Your own")
    page.get_by_role("button", name="Export").click()
    summary = json.loads(download_export(page, "result.json").read_text())
    assert f"{summary['settings']['frames']:,} frames" in agent_label.inner_text()
    assert summary["episode"]["seed"] == 1
    assert download_export(page, "agent.safetensors").stat().st_size


def create_run(game, frames):
    return Exploration(game, Reward.she, 0, frames, None, [], [], scores=[], ends=[], habits=[], agent=None)


def test_a_shorter_training_does_not_replace_a_stored_agent():
    state = CuriosityTabState()
    for frames in 1000, 100_000, 2000:
        state.store_run(create_run("qbert", frames))
    assert state.session_runs["qbert", "she"].frames == 100_000


def test_the_oldest_agent_is_evicted_past_the_limit():
    state = CuriosityTabState()
    games = [f"game {index}" for index in range(MAX_SESSION_AGENTS + 1)]
    for game in games:
        state.store_run(create_run(game, 1000))
    assert [game for game, _ in state.session_runs] == games[1:]
