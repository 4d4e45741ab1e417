"""The Gradio demo."""

import secrets
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import gradio as gr
import torch

from ..media.images import fit_frame
from ..media.read import read_video
from ..media.write import write_video
from .serving import MAX_SEED, MAX_SERVED_FRAMES, check_request

LAUNCH = {"max_file_size": "100mb", "ssr_mode": False}
_REFRESH_SECONDS = 2


def draw_for_visitor(
    pipe: Any, prompt: str, count: int, seed: Any, image: Any, last_image: Any, clip: str | None, loop: bool
) -> Iterator[tuple[Any, Any, str]]:
    """Yields the key grid, then the video as it grows, each with a line of progress."""
    seed = secrets.randbelow(MAX_SEED) if seed is None else seed
    check_request(prompt, count, seed)
    grid = pipe.grid_config
    given = None if clip is None else [fit_frame(f, grid.size) for f in islice(read_video(clip, grid.fps), count)]
    inputs = {"image": image, "last_image": last_image, "video": given, "loop": loop}
    stream = pipe.stream(prompt, count, generator=torch.Generator().manual_seed(seed), **inputs)
    # The seed gives the video's own first key grid. A clip or an ending changes which cells that grid has.
    preview = None
    if given is None and last_image is None and not loop and pipe.recipe.draws_grids:
        preview = pipe.key_grid(prompt, image=image, generator=torch.Generator().manual_seed(seed)).images[0]
    yield preview, None, f"Seed {seed}. 0 of {count} frames."
    frames, shown = [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for frame in stream:
            frames.append(frame)
            video = gr.skip()
            if len(frames) == count or time.monotonic() - shown > _REFRESH_SECONDS:
                video = str(write_video(frames, Path(folder, f"{seed}-{len(frames)}.mp4"), grid.fps))
                shown = time.monotonic()
            yield gr.skip(), video, f"Seed {seed}. {len(frames)} of {count} frames."


def build_app(pipe: Any, examples: list[str]) -> Any:
    """Visitors take turns at the one pipeline, and share nothing else."""
    pipe.set_progress_bar_config(disable=True)

    def generate(*inputs: Any) -> Iterator[tuple[Any, Any, str]]:
        try:
            prompt, count, seed, *rest = inputs
            seed = (seed or "").strip()
            yield from draw_for_visitor(pipe, prompt, count, int(seed) if seed.isdecimal() else seed or None, *rest)
        except (ValueError, FloatingPointError) as error:
            yield None, None, str(error)  # A text box, since Gradio's error toasts render HTML.

    with gr.Blocks(title="Grid diffusion video", analytics_enabled=False, delete_cache=(3600, 3600)) as app:
        gr.Markdown("# Grid diffusion video\nFour key frames are drawn as one image. The frames between them follow.")
        with gr.Row():
            with gr.Column():
                prompt = gr.Textbox([*examples, ""][0], label="Prompt")
                count = gr.Slider(1, MAX_SERVED_FRAMES, 64, step=1, label="Frames", precision=0)
                with gr.Row():
                    seed, loop = gr.Textbox(label="Seed", placeholder="random"), gr.Checkbox(label="Loop")
                with gr.Accordion("Start from an image or a clip", open=False), gr.Row():
                    pictures = {"type": "pil", "image_mode": "RGBA", "sources": ["upload", "clipboard"]}
                    image, last_image = (
                        gr.Image(label="First frame", **pictures),
                        gr.Image(label="Last frame", **pictures),
                    )
                    clip = gr.File(label="Clip to continue")
                with gr.Row():
                    start, cancel = gr.Button("Generate", variant="primary"), gr.Button("Cancel")
                if examples:
                    gr.Examples([[example] for example in examples], prompt)
            with gr.Column():
                with gr.Row():
                    key_grid = gr.Image(label="Key grid", format="png", interactive=False, height=300)
                    video = gr.Video(label="Video", autoplay=True, loop=True, interactive=False, height=300)
                progress = gr.Textbox(label="Progress", interactive=False)
        inputs, outputs = [prompt, count, seed, image, last_image, clip, loop], [key_grid, video, progress]
        running = gr.on(
            [start.click, prompt.submit], generate, inputs, outputs, show_progress="minimal", trigger_mode="multiple"
        )
        cancel.click(None, cancels=[running])
    return app.queue(max_size=32)
