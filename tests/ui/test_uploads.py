from pathlib import PurePosixPath

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from avdemo.errors import InputError
from avdemo.ui.uploads import (
    Upload,
    add_uploads,
    deduplicate_names,
    normalize_relative_name,
    parse_upload,
    select_uploads,
)
from tests.fakes import synthesize_concept
from tests.media_factories import add_audio_stream, encode_audio, make_audio, make_video, synthesize_tone
from tests.ui.browser_actions import open_tab, upload_files, wait_for_status, wait_for_video
from tests.ui.concept_media import make_concept_video


def make_gray_video(path, level=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    return make_video(path, [np.full((32, 32, 3), level, np.uint8)] * 5, 5, synthesize_tone(1))


def make_text_file(path):
    path.write_text("not media")
    return path


def make_two_track_audio(path):
    tracks = {"<b>Dog</b>": synthesize_concept("dog", 2), "Sheep": synthesize_concept("sheep", 2)}
    with av.open(str(path), "w") as output:
        streams = [add_audio_stream(output, samples, codec="aac") for samples in tracks.values()]
        for stream, title in zip(streams, tracks, strict=True):
            stream.metadata["title"] = title
        for stream, samples in zip(streams, tracks.values(), strict=True):
            output.mux(encode_audio(stream, samples) + stream.encode(None))
    return path


@given(st.text("ab./\\\n\0 é"))
def test_a_normalized_name_stays_below_its_directory(name):
    path = PurePosixPath(normalize_relative_name(name))
    assert not path.is_absolute()
    assert ".." not in path.parts


@given(st.lists(st.sampled_from(["a.mp4", "a (2).mp4", "b/a.mp4", "a"])))
def test_deduplicated_names_are_unique_and_keep_every_original(names):
    unique_names = deduplicate_names(names)
    assert len(set(unique_names)) == len(names)
    assert set(names) <= set(unique_names)


def test_a_path_outside_the_upload_directory_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not an upload"):
        parse_upload(str(tmp_path / "uploads" / ".." / "other.mp4"), "other.mp4", tmp_path / "uploads")


def test_added_uploads_keep_their_relative_names_and_a_repeat_is_added_once(tmp_path):
    dog = Upload(make_gray_video(tmp_path / "1" / "a.mp4"), "dogs/a.mp4")
    cat = Upload(make_gray_video(tmp_path / "2" / "a.mp4"), "cats/a.mp4")
    selection, _ = select_uploads([dog], None)
    selection, _ = add_uploads([cat, dog], selection)
    assert selection.batch_paths == (dog.path, cat.path)
    assert selection.get_batch_names() == ("dogs/a.mp4", "cats/a.mp4")


def test_one_valid_file_among_invalid_ones_is_selected_and_the_others_are_named(tmp_path):
    valid_upload = Upload(make_gray_video(tmp_path / "a.mp4"), "a.mp4")
    invalid_upload = Upload(make_text_file(tmp_path / "b.mp4"), "old/b.mp4")
    selection, (error,) = select_uploads([invalid_upload, valid_upload], None)
    assert selection.path == valid_upload.path
    assert "old/b.mp4" in error


def test_refused_files_and_spans_are_named_and_block_nothing(page, tmp_path):
    upload_files(page, make_text_file(tmp_path / "notes.txt"), make_text_file(tmp_path / "broken.mp4"))
    expect(page.locator("#clip-card .error")).to_contain_text("notes.txt")
    expect(page.locator("#clip-card .error")).to_contain_text("broken.mp4 is damaged")
    expect(page.locator("#clip-card .name")).to_have_text("dog-and-sheep.mp4")
    upload_files(page, make_concept_video(tmp_path / "valid.mp4", "dog", 6))
    wait_for_status(page, "in view: dog.")
    expect(page.locator("#clip-card .error")).to_have_count(0)

    page.get_by_label("In", exact=True).fill("soon")
    page.keyboard.press("Enter")
    wait_for_status(page, "soon is not a time")
    page.get_by_label("In", exact=True).fill("3")
    page.keyboard.press("Tab")  # both fields apply on blur
    page.keyboard.type("5")
    page.keyboard.press("Tab")
    expect(page.locator(".time-display")).to_have_text("0:03.0 / 0:05.0")
    upload_files(page, make_audio(tmp_path / "short.wav", synthesize_concept("dog", 2)))
    wait_for_status(page, "short.wav, ends at 2 s, before the in point")


def test_the_panel_selects_an_audio_track_and_accumulates_uploads_in_cluster(page, tmp_path):
    upload_files(page, make_concept_video(tmp_path / "dog.mp4", "dog", 2))
    wait_for_status(page, "in view: dog.")
    track_dropdown = page.get_by_label("Audio track")
    expect(track_dropdown).to_be_hidden()
    upload_files(page, make_two_track_audio(tmp_path / "tracks.mka"))
    expect(track_dropdown).to_have_value("1: <b>Dog</b>, 1 channel")
    track_dropdown.click()
    page.get_by_role("option", name="2: Sheep").click()
    wait_for_status(page, "sheep")
    page.get_by_role("button", name="Its own sound").click()
    expect(track_dropdown).to_be_hidden()

    make_gray_video(tmp_path / "clips" / "cats" / "a.mp4", 50)
    make_gray_video(tmp_path / "clips" / "dogs" / "a.mp4", 100)
    page.locator("#directory-input input").set_input_files(tmp_path / "clips")
    expect(page.locator("#clip-card .name")).to_have_text("cats/a.mp4")
    open_tab(page, "Cluster")
    expect(page.locator("#cluster-player")).to_be_visible()
    upload_files(page, make_gray_video(tmp_path / "b.mp4", 150), make_gray_video(tmp_path / "c.mp4", 200))
    expect(page.locator("#clip-card .metadata")).to_contain_text("one of 4 files")
    page.get_by_role("button", name="Clear the selection").click()
    expect(page.locator("#clip-card .name")).to_have_text("sampler.mp4")
    page.get_by_role("button", name="Stop", exact=True).click()


@pytest.mark.parametrize("is_chunked", [True, False], ids=["chunked", "shorter than a chunk"])
def test_webcam_recordings_are_delivered_in_720p_with_audio(page, is_chunked):
    page.get_by_role("button", name="Use the webcam").click()
    # Without a time slice all data arrives after stop() has returned, as for a very short recording.
    page.evaluate(
        """(isChunked) => {
            const start = MediaRecorder.prototype.start;
            window.chunkCount = 0;
            MediaRecorder.prototype.start = function (timeSlice) {
                this.addEventListener("dataavailable", ({ data }) => (window.chunkCount += data.size > 0));
                start.call(this, isChunked ? timeSlice : undefined);
            };
        }""",
        is_chunked,
    )
    page.get_by_role("button", name="Start recording").click()
    if is_chunked:
        page.wait_for_function("window.chunkCount >= 2")
    else:
        page.wait_for_timeout(2000)
    page.get_by_role("button", name="Stop recording").click()
    expect(page.locator("#clip-card .name")).to_contain_text("webcam.")
    expect(page.locator("#clip-card .metadata")).to_contain_text("1280 x 720")
    expect(page.locator("#clip-card .metadata")).not_to_contain_text("no sound")
    wait_for_video(page, f"video.duration > {1.5 if is_chunked else 0} && video.duration < 10")
