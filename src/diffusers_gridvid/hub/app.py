"""The Gradio demo's page: a tab for each task, with only the controls that the model can serve."""

import html
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from .demo.drawing import Studio
from .demo.examples import EXAMPLE_INSTRUCTIONS, example_prompts, write_example_clip
from .demo.jobs import Visitor, Worker
from .demo.orders import UPLOADS, order_edit, order_slow_motion, order_video
from .demo.panel import PANEL_CSS, Panel
from .serving import MAX_SERVED_FRAMES

LAUNCH = {"max_file_size": "100mb", "ssr_mode": False, "css": PANEL_CSS, "footer_links": []}
_MOVES = ["pan right", "pan left", "tilt up", "tilt down", "zoom in", "zoom out"]
_CLIP_LIMITS = f"It keeps its size and its sound. Up to {MAX_SERVED_FRAMES} frames, 4K and 100 MB."


def build_app(
    pipe: Any, prompts: list[str], editor: Any = None, on_gpu: Callable[[Any], Any] = lambda draw: draw
) -> gr.Blocks:
    """`editor` is a pipeline that edits images. `on_gpu` wraps the one function that runs networks."""
    pipe.set_progress_bar_config(disable=True)
    worker = Worker(on_gpu(Studio(pipe, editor).draw))
    with gr.Blocks(title="Grid diffusion video", analytics_enabled=False, delete_cache=(3600, 3600)) as app:
        app.example_folder = tempfile.TemporaryDirectory()  # It goes with the app.
        clip, visitor = str(write_example_clip(Path(app.example_folder.name))), gr.State(Visitor())
        gr.Markdown("# Grid diffusion video")
        with gr.Tab("Generate"):
            _generate_tab(pipe, prompts or example_prompts(pipe), Panel("Generate", worker, visitor))
        with gr.Tab("Slow motion"):
            _slow_motion_tab(pipe, clip, Panel("Slow down", worker, visitor))
        with gr.Tab("Edit"):
            if editor is None:
                gr.Markdown("Editing needs an image editor, and none is loaded. Start with `gridvid demo --editor`.")
            else:
                _edit_tab(pipe, clip, Panel("Edit", worker, visitor))
    return app.queue(max_size=32)


def _generate_tab(pipe: Any, prompts: list[str], panel: Panel) -> None:
    gr.HTML(_describe_model(pipe), padding=False)
    with gr.Row():
        with gr.Column():
            prompt = gr.Textbox(prompts[0], label="Prompt", placeholder="What is shown, and how it moves")
            gr.Examples([[example] for example in prompts[:3]], prompt)
            form = {"prompt": prompt}
            if _takes(pipe, "camera"):
                form["camera"] = gr.CheckboxGroup(_MOVES, value=_MOVES[:1], label="Camera")
                form["speed"] = gr.Slider(0.25, 4, 1, step=0.25, label="Camera speed")
            form["count"] = gr.Slider(1, MAX_SERVED_FRAMES, 64, step=1, label="Frames", precision=0)
            with gr.Row():
                form["seed"] = gr.Textbox(label="Seed", placeholder="random", min_width=100)
                if _takes(pipe, "loop"):
                    form["loop"] = gr.Checkbox(label="Loop", min_width=100)
            form |= _upload_boxes(pipe, prompt, prompts)
            panel.add_buttons()
        with gr.Column():
            panel.add_result()
    panel.connect(partial(order_video, pipe), form, prompt)


def _upload_boxes(pipe: Any, prompt: gr.Textbox, examples: list[str]) -> dict[str, gr.File]:
    """These are file boxes, since Gradio's picture box fails on a damaged file before we can say so."""
    if not (labels := {name: label for name, label in UPLOADS.items() if _takes(pipe, name)}):
        return {}
    with gr.Accordion("Start from a picture" + " or a clip" * ("video" in labels), open=False):
        counting = " Frames counts the new frames after a clip." if "video" in labels else ""
        gr.Markdown(f"Then write a prompt that says what it shows.{counting}")
        with gr.Row():
            boxes = {name: gr.File(label=label, height=150) for name, label in labels.items()}
    # An example's prompt would turn the visitor's picture into its own subject.
    forget_example = f"text => {json.dumps(examples)}.includes(text) ? '' : text"
    gr.on([box.upload for box in boxes.values()], None, prompt, prompt, js=forget_example)
    return boxes


def _slow_motion_tab(pipe: Any, example: str, panel: Panel) -> None:
    gr.Markdown(f"Slow down any clip. {_CLIP_LIMITS} Fast action that changes shape may come out blended or torn.")
    with gr.Row():
        with gr.Column():
            clip = gr.File(label="Clip", height=150)
            factor = gr.Radio([2, 3, 4, 6, 8], value=4, label="Times slower")
            gr.Examples([[example]], clip)
            panel.add_buttons()
        with gr.Column():
            panel.add_result()
    panel.connect(partial(order_slow_motion, pipe), {"clip": clip, "factor": factor})


def _edit_tab(pipe: Any, example: str, panel: Panel) -> None:
    gr.Markdown(f"Change how a clip looks. {_CLIP_LIMITS} Its motion cannot be changed.")
    with gr.Row():
        with gr.Column():
            clip = gr.File(label="Clip", height=150)
            instruction = gr.Textbox(label="Instruction", placeholder=EXAMPLE_INSTRUCTIONS[0])
            seed = gr.Textbox(label="Seed", placeholder="random")
            gr.Examples(
                [[example, text] for text in EXAMPLE_INSTRUCTIONS],
                [clip, instruction],
                example_labels=EXAMPLE_INSTRUCTIONS,
            )
            panel.add_buttons()
        with gr.Column():
            panel.add_result()
    panel.connect(partial(order_edit, pipe), {"clip": clip, "instruction": instruction, "seed": seed}, instruction)


def _takes(pipe: Any, argument: str) -> bool:
    try:
        pipe.recipe.check_arguments([argument])
    except ValueError:
        return False
    return True


def _describe_model(pipe: Any) -> str:
    grid = pipe.grid_config
    size = f"Videos are {grid.width}x{grid.height}, at {grid.fps:g} frames a second, with no sound."
    if not pipe.recipe.draws_grids:
        return f"<p>This model was never trained on video: the camera moves over a still scene. {size}</p>"
    if not pipe.domain:
        return f"<p>This model draws what its training clips and its base showed. {size}</p>"
    words = {"Subjects": pipe.domain.subjects, "Motions": grid.domain["motion"], "Scenes": grid.domain["scene"]}
    lists = "".join(f"<p><b>{name}:</b> {html.escape(', '.join(known))}.</p>" for name, known in words.items())
    return (
        f"<p>This small model draws one of {len(pipe.domain.subjects)} subjects at a time, and nothing else. {size}</p>"
        f"<details><summary>The words that it knows</summary>{lists}</details>"
    )
