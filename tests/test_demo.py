import re
import time

import pytest
from diffusers import StableDiffusionInstructPix2PixPipeline
from miniatures import base_parts, grid_pipeline, moving_square
from PIL import Image
from playwright.sync_api import expect

from diffusers_gridvid import load_pipeline, read_video, write_video
from diffusers_gridvid.hub.app import LAUNCH, build_app
from diffusers_gridvid.hub.demo.drawing import Studio
from diffusers_gridvid.hub.demo.jobs import Job, Visitor
from diffusers_gridvid.hub.demo.orders import Refusal, order_slow_motion, order_video


@pytest.fixture
def serve(browser):
    """Starts a demo, and returns a function that opens it as a new visitor with a phone."""
    apps = []
    expect.set_options(timeout=60_000)

    def start(pipe, editor=None):
        apps.append(build_app(pipe, ["a cat", "a dog"], editor))
        _, url, _ = apps[-1].launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, **LAUNCH)

        def visit():
            page = browser.new_page(viewport={"width": 390, "height": 700})
            page.route("**/*", lambda route: route.continue_() if route.request.url.startswith(url) else route.abort())
            page.goto(url)
            return page

        return visit

    yield start
    for app in apps:
        app.close()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def generate(page, frames):
    page.get_by_label("number input for Frames").fill(str(frames))
    press(page, "Generate")


def status(page):
    return page.locator(".messages:visible [role=status]")


def wait_for_video(page, frames, width=32, fps=12):
    fits = f"v.videoWidth == {width} && Math.round(v.duration * {fps}) == {frames}"
    plays = f"v.offsetParent && v.currentTime > 0 && {fits}"
    page.wait_for_function(f"[...document.querySelectorAll('video')].some(v => {plays})")


def miniature_editor():
    parts = base_parts()
    parts["unet"] = type(parts["unet"]).from_config(parts["unet"].config, in_channels=8)
    unchecked = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    editor = StableDiffusionInstructPix2PixPipeline(**parts, **unchecked)
    editor.set_progress_bar_config(disable=True)
    return editor


def test_visitors_take_turns_and_cancel_stops_everything(serve, pipe):
    steps = []
    pipe.interpolation_unet.register_forward_hook(lambda *_: (steps.append(1), time.sleep(0.05))[1])
    visit = serve(pipe)
    page, other = visit(), visit()
    generate(page, 600)
    press(page, "Generate")
    expect(status(page)).to_have_text(re.compile(r"Drawing: [1-9]\d+ of 600"))
    newest = page.get_by_alt_text("Newest frame")
    expect(newest).not_to_have_attribute("src", newest.get_attribute("src"))
    generate(other, 12)
    expect(status(other)).to_have_text("Waiting for a turn…")

    seen = int(re.search(r"\d+", status(page).inner_text())[0])
    press(page, "Cancel")
    expect(status(page)).to_have_text(re.compile(r"Stopped. The video has the \d+ finished frames."))
    kept = int(re.search(r"\d+", status(page).inner_text())[0])
    assert seen <= kept < 600
    wait_for_video(page, kept)
    expect(page.get_by_text("Error")).to_have_count(0)
    expect(status(other)).to_have_text("Done: 12 frames.")
    wait_for_video(other, 12)
    expect(other.locator("img[src$='.png']")).to_be_visible()

    generate(page, 600)  # Nor does a visitor who leaves hold up the rest.
    expect(status(page)).to_have_text(re.compile(r"Drawing: [1-9]"))
    before = len(steps)
    page.close()
    generate(other, 5)
    expect(status(other)).to_have_text("Done: 5 frames.")
    assert len(steps) - before < 150


def test_uploads_and_refusals(serve, pipe, tmp_path):
    page = serve(pipe)()
    page.get_by_text("Start from a picture or a clip").click()
    upload = lambda label, file: page.locator(".block", has_text=label).last.locator("input").set_input_files(file)  # noqa: E731
    upload("Clip to continue", write_video(moving_square(64), tmp_path / "clip.mp4"))
    expect(page.get_by_label("Prompt")).to_have_value("")
    press(page, "Generate")
    expect(page.locator(".refusal")).to_contain_text("Prompt: say what your upload shows")
    page.get_by_label("Prompt").fill("a square")
    press(page, "Generate")
    wait_for_video(page, 128)

    (tmp_path / "damaged.png").write_bytes(b"\x89PNG\r\n\x1a\n and no more")
    upload("Last frame", tmp_path / "damaged.png")
    expect(page.get_by_text("damaged")).to_be_visible()
    page.get_by_label("Prompt").press("Enter")
    expect(page.locator(".refusal")).to_have_text(re.compile("^Last frame: this file is damaged[^/]*$"))
    expect(page.locator(".refusal")).to_be_in_viewport()
    wait_for_video(page, 128)

    page.get_by_role("tab", name="Edit").click()
    expect(page.get_by_text("gridvid demo --editor")).to_be_visible()


def test_a_stock_checkpoint_moves_its_camera_slows_and_edits(serve, tmp_path):
    pipe, cameras = grid_pipeline("stock"), []
    stream = pipe.stream
    pipe.stream = lambda **arguments: (cameras.append(arguments["camera"]), stream(**arguments))[1]
    page = serve(pipe, miniature_editor())()
    page.get_by_label("zoom in").check()
    page.get_by_label("number input for Camera speed").fill("2")
    generate(page, 4)
    wait_for_video(page, 4, width=64)
    assert cameras == ["pan right 2, zoom in 2"]
    expect(page.get_by_text("Clip to continue")).to_have_count(0)

    page.get_by_role("tab", name="Slow motion").click()
    page.get_by_role("button", name="bouncing-ball").click()
    expect(page.locator(".file-preview:visible")).to_be_visible()
    page.get_by_role("radio", name="2").check()
    press(page, "Slow down")
    wait_for_video(page, 31, width=320, fps=8)

    page.get_by_role("tab", name="Edit").click()
    page.locator("input[type=file]").last.set_input_files(write_video(moving_square(3, (64, 64)), tmp_path / "a.mp4"))
    expect(page.locator(".file-preview:visible")).to_be_visible()
    page.get_by_label("Instruction").fill("make it night")
    press(page, "Edit")
    wait_for_video(page, 3, width=64)


def test_a_cancel_that_overtakes_its_generate_still_wins():
    visitor = Visitor()
    visitor.press("Cancel", 2)
    visitor.press("Generate", 1)
    assert visitor.button == "Cancel"


def run(pipe, *arguments, **form):
    job = Job(lambda: order_video(pipe, *arguments, **form))
    job.prepare()
    if job.order:
        job.run(job.order, Studio(pipe).draw)
    return job


def test_a_picture_becomes_the_first_frame(pipe, tmp_path):
    moving_square(1, (90, 60), "red")[0].save(tmp_path / "red.png")
    job = run(pipe, "a cat", 8, image=str(tmp_path / "red.png"))
    frames = list(read_video(job.video))
    assert len(frames) == 8 and frames[0].getpixel((24, 24))[0] > 240 and "cropped" in " ".join(job.order.notes)


def test_refusals_start_with_their_control(pipe, tmp_path):
    long = str(write_video(moving_square(601), tmp_path / "long.mp4"))
    for start, count, form in [
        ("Seed:", 8, {"seed": "<b>"}),
        ("Frames:", 601, {}),
        ("Camera:", 8, {"camera": ["pan left", "pan right"]}),
        ("Frames:", 2, {"loop": True}),
        ("Loop:", 8, {"loop": True, "last_image": long}),
        ("First frame:", 8, {"image": long, "video": long}),
        ("Clip to continue: it is too long. Trim it to 50 seconds.", 8, {"video": long}),
        ("Clip to continue: this file is damaged", 8, {"video": __file__}),
    ]:
        assert run(pipe, "a cat", count, **form).problem.startswith(start)
    with pytest.raises(Refusal, match="Clip: upload"):
        order_slow_motion(pipe, None, 2)


def test_the_starter_says_what_it_drew_and_what_it_cannot(tmp_path):
    starter = load_pipeline(device="cpu")
    notes = " ".join(order_video(starter, "a fox juggling in the snow", 4, "1").notes)
    assert re.search("Drawn as “a fox .* in the snow”. This model cannot draw “juggling”", notes)
    assert run(starter, "a spreadsheet", 4).problem.startswith("Prompt: name one of this model's subjects")
    Image.effect_noise((128, 128), 200).save(tmp_path / "noise.png")
    for name, label in (("last_image", "Last frame"), ("video", "Clip to continue")):
        problem = run(starter, "a fox", 4, **{name: str(tmp_path / "noise.png")}).problem
        assert problem.startswith(f"{label}: this model knows only") and "VAE" not in problem
