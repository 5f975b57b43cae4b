import csv
import re
import zipfile

from playwright.sync_api import expect

from tests.tasks.clustering.synthetic_clips import write_concept_video
from tests.ui.browser_actions import download_export, open_tab, upload_files, wait_for_status, wait_for_video
from tests.ui.contrast import find_low_contrast_text

CONCEPTS_BY_CLIP_NAME = {
    "dogs/<b>dog.mp4": "dog",
    "dogs/puppy.mp4": "dog",
    "rain/drizzle.mp4": "rain",
    "rain/storm.mp4": "rain",
}


def test_events_and_then_a_directory_are_clustered_played_and_exported(page, tmp_path):
    video_path = write_concept_video(
        tmp_path / "shots.mp4", ["dog", "rain", "piano", "dog", "rain"], seconds=3
    )
    upload_files(page, video_path)
    expect(page.locator("#clip-card .name")).to_have_text("shots.mp4")
    open_tab(page, "Cluster")
    wait_for_status(page, "5 events in 2 clusters")
    expect(page.locator(".cluster-map button[title^='0:03.0 to 0:06.0']")).to_be_visible()

    directory = tmp_path / "trip"
    for variant, (name, concept) in enumerate(CONCEPTS_BY_CLIP_NAME.items()):
        write_concept_video(directory / name, [concept], variant)
    (directory / "broken.mp4").write_text("not a video")
    (directory / "notes.txt").write_text("not media")
    page.locator("#directory-input input").set_input_files(directory)
    wait_for_status(page, "4 clips in 2 clusters")
    assert find_low_contrast_text(page) == []
    page.get_by_label("XDC").check()
    expect(page.locator(".method-label:visible")).to_have_text("XDC")
    wait_for_status(page, re.compile("4 clips in 2 clusters.*Skipped: broken.mp4"))
    expect(page.locator(".cluster-rounds canvas:visible")).to_have_count(7)
    page.locator(".legend button:visible").first.click()
    expect(page.locator(".cluster-map .dimmed")).to_have_count(2)
    page.locator(".cluster-map button[title^='rain/storm.mp4']").click()
    wait_for_video(page, "video.src.includes('storm') && video.currentTime > 0.3")

    page.get_by_label("Export copies too").check()
    page.get_by_role("button", name="Export").click()
    with zipfile.ZipFile(download_export(page, "sorted.zip")) as archive:
        cluster_by_file = dict(name.split("/")[::-1] for name in archive.namelist())
    assert len(cluster_by_file) == 4
    assert cluster_by_file["storm.mp4"] == cluster_by_file["drizzle.mp4"]
    assert cluster_by_file["storm.mp4"] != cluster_by_file["puppy.mp4"]
    rows = csv.DictReader(download_export(page, "clusters.csv").read_text("utf-8-sig").splitlines())
    assert {row["file"] for row in rows} == {*CONCEPTS_BY_CLIP_NAME, "broken.mp4"}

    page.get_by_label("Clusters", exact=True).locator("visible=true").first.focus()
    for key in "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    wait_for_status(page, "4 clips in 3 clusters")
    open_tab(page, "Emotion")
    expect(page.locator(".cluster-map:visible")).to_have_count(0)
