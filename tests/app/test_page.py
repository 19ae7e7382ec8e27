"""The page in Chromium, with the stand-in model."""

import logging
import re
import shlex
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from browser import launch_browser, open_context
from color_stages import ColorMasks
from playwright.sync_api import expect
from squares import (
    MODELS,
    SIZE,
    SquareTracker,
    draw_scene,
    get_red_box,
    read_lines,
    write_clip,
    write_config,
)
from torch import nn

from ovtr.app.server import serve_app
from ovtr.cli.main import main
from ovtr.tracking.reid.stage import ReIdentifier
from ovtr.tracking.stages import DEFAULT_TYPES

TIMEOUT = 60  # seconds
EMPTY_FRAME = np.full((SIZE[1], SIZE[0], 3), 110, np.uint8)
MARKUP = "<b id=x>a</b>"

expect.set_options(timeout=1000 * TIMEOUT)


@MODELS.register_module(force=True)
class DefaultColorMasks(ColorMasks):
    def __init__(self):
        super().__init__(rate=5)


@MODELS.register_module(force=True)
class ConstantEmbedder(nn.Module):
    def forward(self, crops):
        return np.full((len(crops), 4), 0.5, np.float32)


@MODELS.register_module(force=True)
class ConstantReIdentifier(ReIdentifier):
    def __init__(self):
        super().__init__(embedder=dict(type="ConstantEmbedder"))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("app"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DEFAULT_TYPES, "masks", "DefaultColorMasks")
        patch.setitem(DEFAULT_TYPES, "follower", "ColorFollower")
        patch.setitem(DEFAULT_TYPES, "reid", "ConstantReIdentifier")
        with serve_app(None, 0, dict(config=str(config))) as url:
            yield url


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_context(browser, 1280, 800) as context:
        context.set_default_timeout(1000 * TIMEOUT)
        yield open_tab(context, url)


@pytest.fixture
def block_model(monkeypatch):
    """Return a function that makes the model wait, from a time in the video on, for `resume`."""
    resume, original_step = threading.Event(), SquareTracker.step

    def set_block_time(start_time):
        blocked_times = []

        def step(model, encoded, prompts, state):
            if state.time >= start_time:
                blocked_times.append(state.time)
                assert resume.wait(TIMEOUT)
            return original_step(model, encoded, prompts, state)

        monkeypatch.setattr(SquareTracker, "step", step)
        return SimpleNamespace(resume=resume.set, blocked_times=blocked_times)

    yield set_block_time
    resume.set()


def open_tab(context, url):
    page = context.new_page()
    page.goto(url)
    wait_until_interactive(page)
    return page


def wait_until_interactive(page):
    expect(page.locator("body")).not_to_have_attribute("inert", "")


def reload_page(page):
    page.reload()
    wait_until_interactive(page)


def get_field(page, name):
    return page.locator(f"#settings [name={name}]")


def upload_video(page, path, texts=None):
    page.locator("#upload").set_input_files(path)
    expect(page.locator("#videos option:checked")).to_have_text(Path(path).name)
    wait_until_interactive(page)
    if texts:
        get_field(page, "texts").fill(texts)


def run_to_end(page, summary):
    with page.expect_response(re.compile("/run$")):
        page.get_by_role("button", name="Run").click()
    wait_for_result(page, summary)


def wait_for_result(page, summary):
    expect(page.locator("#summary")).to_have_text(summary)
    expect(page.locator("#outdated")).to_be_hidden()
    expect(page.locator("#progress")).to_be_hidden()
    expect(page.get_by_role("link", name="Video")).to_be_visible()


def convert_to_screen(page, point):
    script = """(svg, [x, y]) => {
        const point = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM());
        return [point.x, point.y];
    }"""
    return page.locator("#canvas").evaluate(script, list(point))


def click_points(page, tool, *points):
    page.get_by_role("radio", name=tool).check()
    for point in points:
        page.mouse.click(*convert_to_screen(page, point))


def drag_pointer(page, tool, start, end):
    page.get_by_role("radio", name=tool).check()
    page.mouse.move(*convert_to_screen(page, start))
    page.mouse.down()
    page.mouse.move(*convert_to_screen(page, end), steps=2)
    page.mouse.up()


def download_file(page, label):
    with page.expect_download() as download:
        page.get_by_role("link", name=label, exact=True).click()
    path = Path("downloads", download.value.suggested_filename)
    download.value.save_as(path)
    return path


def read_table(page, title):
    rows = page.get_by_role("table", name=title).locator("tbody tr").all_inner_texts()
    return [row.split("\t") for row in rows]


def assert_commands_reproduce_downloads(page, labels):
    paths = [download_file(page, label) for label in labels]
    for command in page.locator("#commands").text_content().splitlines():
        assert main(shlex.split(command)[1:]) == 0
    for path in paths:
        assert Path(path.name).read_bytes() == path.read_bytes(), path.name


def test_counts_match_the_commands_and_outdated_results_are_marked(page, monkeypatch):
    scenes = [draw_scene(index, green=True) for index in range(50)]
    upload_video(page, write_clip("my clip.mp4", scenes), "red, green")
    expect(page.locator("#detections text")).to_have_text(["red 0.88", "green 0.88"])
    click_points(page, "Line", (75, 90), (75, 5))
    click_points(page, "Zone", (91, 5), (130, 5), (130, 92), (91, 92), (91, 5))
    expect(get_field(page, "lines")).to_have_value("line1=75,90,75,5")
    expect(get_field(page, "zones")).to_have_value("zone1=91,5,130,5,130,92,91,92")
    expect(page.locator("#shapes text")).to_have_text(["line1", "zone1"])
    expect(page.get_by_role("button", name="Run")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollHeight") == 800

    run_to_end(page, "2 tracks (1 red, 1 green) in 50 frames")
    totals = [row[:4] for row in read_table(page, "Totals")]
    assert ["line1", "red", "1", "0"] in totals
    assert ["zone1", "all", "2", "0"] in totals
    page.locator("video").evaluate("video => video.play()")
    expect(page.locator("video")).to_have_js_property("ended", True)
    assert_commands_reproduce_downloads(page, ["Tracks", "Counts", "Events"])
    with page.expect_popup() as popup:
        page.get_by_role("link", name="Open the report").click()
    expect(popup.value.locator("body")).to_contain_text("zone1")
    popup.value.close()

    monkeypatch.delattr(SquareTracker, "step")  # a new line needs no new tracks
    get_field(page, "lines").fill("back=75,5,75,90")
    get_field(page, "lines").press("End")
    page.keyboard.type("\nfar=150,5,150,90")
    expect(page.locator("#outdated")).to_contain_text("out of date: Lines changed")
    run_to_end(page, "2 tracks (1 red, 1 green) in 50 frames")
    totals = [row[:4] for row in read_table(page, "Totals")]
    assert ["back", "all", "0", "1"] in totals
    assert ["far", "all", "0", "0"] in totals

    get_field(page, "texts").fill("red")
    expect(page.locator("#outdated")).to_contain_text("Words changed")
    page.get_by_role("button", name="Restore its settings").click()
    expect(page.locator("#outdated")).to_be_hidden()
    expect(get_field(page, "texts")).to_have_value("red, green")


def test_keyboard_input_is_used_by_the_preview_and_the_run(page):
    scenes = [draw_scene(index, green=index >= 2) for index in range(6)]
    upload_video(page, write_clip("a.mp4", scenes), "red, green")
    expect(page.locator("#detections text")).to_have_text(["red 0.88"])
    expect(page.locator("#threshold-value")).to_have_text("0.50")
    page.get_by_label("Frame index").press("End")
    expect(page.locator("#detections text")).to_have_text(["red 0.88", "green 0.88"])

    page.locator("#canvas").focus()
    for key in "Space", "Shift+ArrowDown", "Shift+ArrowDown", "Shift+ArrowLeft", "Enter":
        page.keyboard.press(key)
    expect(get_field(page, "lines")).to_have_value("line1=80,48,79,50")
    page.keyboard.press("Control+z")
    page.keyboard.press("Escape")
    expect(get_field(page, "lines")).to_have_value("")

    for _ in range(4):
        page.get_by_label("Threshold").press("PageUp")
    expect(page.locator("#threshold-value")).to_have_text("0.90")
    expect(page.locator("#preview-status")).to_contain_text("Nothing in this frame")
    page.keyboard.press("Control+Enter")
    wait_for_result(page, "0 tracks in 6 frames")
    expect(page.locator("#commands")).to_contain_text("--score-thr 0.9 ")
    expect(page.locator("#warnings")).to_contain_text("no track for red, green")
    expect(page.locator("#warnings")).to_contain_text("the best score was 0.88")
    assert "<html" in download_file(page, "Report").read_text()


def test_stop_keeps_the_tracked_frames_and_other_tabs_have_no_effect(page, url, block_model):
    upload_video(page, write_clip("long.mp4", 200), "red")
    expect(page.locator("#preview-status")).to_have_text("1 in this frame")
    get_field(page, "zones").fill("left=0,0,80,0,80,96,0,96")
    get_field(page, "every").fill("1")
    block = block_model(2.0)
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#stage")).to_have_text(re.compile(r"Tracking: [5-7]\d of 200 frames"))

    other_page = open_tab(page.context, url)
    upload_video(other_page, write_clip("other.mp4"))
    get_field(other_page, "lines").fill("other=5,5,50,50")
    expect(other_page.get_by_role("button", name="Stop")).to_be_disabled()
    with other_page.expect_response(re.compile("/stop$")):
        other_page.locator("#stop").dispatch_event("click")

    reload_page(page)
    expect(page.locator("#stage")).to_contain_text("Tracking")
    expect(get_field(page, "zones")).to_have_value("left=0,0,80,0,80,96,0,96")
    expect(get_field(page, "lines")).to_have_value("")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#stage")).to_have_text("Stopping…")
    block.resume()
    wait_for_result(page, re.compile(r"in \d\d frames"))
    expect(page.locator("#warnings")).to_contain_text("long.mp4 was not tracked to its end")
    expect(page.locator("#errors")).to_be_empty()
    frames = [line["frame"] for line in read_lines(download_file(page, "Tracks"))]
    assert frames == list(range(round(25 * max(block.blocked_times)) + 1))
    assert len(read_table(page, "Intervals")) >= 2

    run_to_end(page, re.compile("in 200 frames"))  # a stopped run is not reused
    expect(other_page.locator("#summary")).to_be_empty()


def test_stop_before_the_first_frame_cancels_and_keeps_the_result(page, block_model):
    upload_video(page, write_clip("a.mp4"), "red")
    run_to_end(page, "1 track (1 red) in 12 frames")
    block = block_model(0.0)
    with page.expect_request(re.compile("/preview$")):  # it occupies the model
        get_field(page, "texts").fill("crimson")
    page.get_by_role("radio", name="Frame").check()
    drag_pointer(page, "Box", (10, 30), (30, 50))
    page.get_by_role("button", name="Run").click()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#warnings")).to_have_text("the run was cancelled before its first frame")
    expect(page.locator("#summary")).to_have_text("1 track (1 red) in 12 frames")
    block.resume()
    expect(page.locator("#preview-status")).to_have_text("1 in this frame")
    expect(get_field(page, "boxes")).to_have_value("object1=10,30,30,50")
    expect(page.locator("#commands")).to_contain_text("--box object1=10,30,30,50")


def test_results_survive_a_reload_another_video_and_bad_input(page, url):
    summary = "1 track (1 red) in 50 frames"
    scenes = [draw_scene(index) for index in range(10)] + [EMPTY_FRAME] * 40
    upload_video(page, write_clip("ends empty.mp4", scenes), "red")
    drag_pointer(page, "Zone", (2, 2), (100, 90))
    get_field(page, "every").fill("1")
    run_to_end(page, summary)
    intervals = [row[:6] for row in read_table(page, "Intervals")]
    assert intervals == [["0", "1", "zone1", "red", "1", "1"], ["1", "2", "zone1", "red", "0", "0"]]
    reload_page(page)
    wait_for_result(page, summary)

    Path("notes.mp4").write_text("no video")
    page.locator("#upload").set_input_files("notes.mp4")
    expect(page.locator("#errors")).to_have_text(re.compile(r"^notes\.mp4 is not a video"))
    upload_video(page, write_clip("second.mp4"))
    expect(get_field(page, "texts")).to_have_value("red")
    expect(get_field(page, "zones")).to_have_value("")
    expect(page.locator("#summary")).to_be_empty()
    page.get_by_role("combobox", name="Video").select_option("ends empty.mp4")
    wait_for_result(page, summary)

    get_field(page, "lines").fill(f"{MARKUP}=1,2,3")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#errors li")).to_contain_text([f"Lines, row 1: line '{MARKUP}=1,2,3'"])
    assert page.locator("#x").count() == 0

    context = page.context
    page.close()
    page = open_tab(context, url)  # it continues the closed tab
    expect(page.locator("#summary")).to_have_text(summary)
    expect(get_field(page, "zones")).to_have_value("zone1=2,2,100,2,100,90,2,90")


def test_invalid_drawings_get_a_message_and_can_be_undone(page):
    upload_video(page, write_clip("a.mp4"), "red")
    click_points(page, "Zone", (10, 10), (90, 80), (90, 10), (10, 80), (10, 10))
    expect(page.locator("#errors")).to_contain_text("its edges cross")
    page.get_by_role("button", name="Undo").click()
    expect(get_field(page, "zones")).to_have_value("")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#errors")).to_contain_text("a shape is unfinished")
    page.get_by_role("button", name="Undo").click()
    click_points(page, "Zone", (10, 10))
    expect(get_field(page, "zones")).to_have_value("zone1=10,10,90,80,90,10")

    expect(page.locator("#shapes circle")).to_have_count(3)
    drag_pointer(page, "Line", (90, 80), (120, 70))  # it moves the corner
    expect(get_field(page, "zones")).to_have_value("zone1=10,10,120,70,90,10")
    click_points(page, "Box", (40, 20), (40, 60))
    expect(page.locator("#errors")).to_contain_text("the box has no area")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#shapes g")).to_have_count(0)
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#shapes text")).to_have_text(["zone1"])


def test_a_box_on_the_last_frame_is_tracked_with_masks(page):
    """The header's duration is that of the audio, so it states too many frames."""
    upload_video(page, write_clip("long audio.mkv", 25, sound=("aac", 4)))
    page.get_by_label("Frame index").press("End")
    expect(page.locator("#frame-value")).to_have_text("24 / 24")
    box = get_red_box(24)
    drag_pointer(page, "Box", box[2:], box[:2])
    expect(get_field(page, "boxes")).to_have_value("object1=58,30,78,50@24")
    page.get_by_label("Masks").check()
    run_to_end(page, "1 track (1 object1) in 25 frames")
    last_line = read_lines(download_file(page, "Tracks"))[-1]
    assert last_line["box"] == pytest.approx(box, abs=2)
    assert last_line["mask"]["size"] == [96, 160]


def test_tracks_can_be_merged_renamed_and_deleted(page):
    scenes = [draw_scene(index, green=True) for index in range(60)]
    for rgb in scenes[20:40]:
        rgb[:60] = 110  # the red square returns with a new id
    upload_video(page, write_clip("a.mp4", scenes), "red, green")
    get_field(page, "lines").fill(f"{MARKUP}=30,90,30,5")
    run_to_end(page, "3 tracks (2 red, 1 green) in 60 frames")
    expect(page.locator("#tracks img").last).to_have_js_property("complete", True)
    assert page.locator("#tracks img").last.evaluate("image => image.naturalWidth") >= 20

    for track_id in 0, 1:
        page.get_by_label(f"Select track {track_id}").check()
    page.get_by_role("button", name="Merge").click()
    expect(page.locator("#errors")).to_contain_text("so they cannot be merged")
    page.get_by_label("Select track 1").uncheck()
    page.get_by_label("Select track 2").check()
    page.get_by_role("button", name="Merge").click()
    wait_for_result(page, "2 tracks (1 red, 1 green) in 60 frames")
    page.get_by_label("Name of track 0").fill("")
    page.keyboard.press("Enter")
    expect(page.locator("#errors")).to_contain_text("expected one line of text")
    expect(page.get_by_label("Name of track 0")).to_have_value("red")
    page.get_by_label("Name of track 0").fill(MARKUP)
    page.keyboard.press("Enter")
    wait_for_result(page, f"2 tracks (1 {MARKUP}, 1 green) in 60 frames")
    expect(page.get_by_label("Name of track 0")).to_be_focused()
    page.get_by_label("Select track 1").check()
    page.get_by_role("button", name="Delete").click()
    wait_for_result(page, f"1 track (1 {MARKUP}) in 60 frames")
    assert [MARKUP, MARKUP, "1", "0"] in [row[:4] for row in read_table(page, "Totals")]
    assert page.locator("#x").count() == 0
    assert_commands_reproduce_downloads(page, ["Tracks", "Counts"])

    page.get_by_role("button", name="Undo").click()
    wait_for_result(page, f"2 tracks (1 {MARKUP}, 1 green) in 60 frames")


def test_reidentification_restores_an_id(page):
    scenes = [draw_scene(0)] * 20 + [EMPTY_FRAME] * 20 + [draw_scene(0)] * 20
    upload_video(page, write_clip("a.mp4", scenes), "red")
    run_to_end(page, "2 tracks (2 red) in 60 frames")
    page.get_by_label("Re-identify").check()
    page.get_by_label("Max objects").fill("1")
    run_to_end(page, "1 track (1 red) in 60 frames")
    expect(page.locator("#commands")).to_contain_text("--reid --max-objects 1")


def test_model_warnings_and_errors_reach_the_page(page, monkeypatch):
    original_embed, original_step = SquareTracker.embed, SquareTracker.step

    def embed(model, vocabulary):
        logging.getLogger("ovtr").warning("check the spelling of %s", vocabulary.names[0])
        return original_embed(model, vocabulary)

    def step(model, encoded, prompts, state):
        if state.time > 1:
            raise RuntimeError("out of memory")
        return original_step(model, encoded, prompts, state)

    monkeypatch.setattr(SquareTracker, "embed", embed)
    monkeypatch.setattr(SquareTracker, "step", step)
    upload_video(page, write_clip("a.mp4", 50))
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#errors")).to_contain_text("AttributeError")
    get_field(page, "texts").fill("dgo")
    expect(page.locator("#warnings")).to_have_text("check the spelling of dgo")
    run_to_end(page, re.compile(r"1 track \(1 dgo\) in 2\d frames"))
    expect(page.locator("#errors")).to_contain_text("RuntimeError: out of memory")
