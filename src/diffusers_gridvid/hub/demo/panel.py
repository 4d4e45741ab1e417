"""What every tab has: its two buttons, the messages under them, and the result."""

import base64
import html
import io
from collections.abc import AsyncIterator, Callable
from typing import Any

import gradio as gr
from PIL import Image, ImageOps

from .jobs import Job, Visitor, Worker
from .orders import Order

PANEL_CSS = """
.refusal { border: 2px solid #dc2626; border-radius: 8px; padding: 8px 12px; background: #dc26261a; font-weight: 600; }
.messages p { overflow-wrap: anywhere; margin: 4px 0; }
.newest { width: 100%; height: 320px; object-fit: contain; }
.result img, .result video { width: 100%; height: 100%; object-fit: contain; }
"""
_SHOW_REFUSAL = """() => setTimeout(() => [...document.querySelectorAll('.refusal')].find(box => box.offsetParent)
    ?.scrollIntoView({block: 'center'}), 100)"""
_PREVIEW_SIZE = 512, 512


class Panel:
    """Call `add_buttons` under the form, `add_result` beside it, and then `connect`."""

    def __init__(self, action: str, worker: Worker, visitor: gr.State) -> None:
        self._action, self._worker, self._visitor = action, worker, visitor

    def add_buttons(self) -> None:
        with gr.Row():
            self._start = gr.Button(self._action, variant="primary", min_width=100)
            self._cancel = gr.Button("Cancel", min_width=100)
        self._messages = gr.HTML(elem_classes="messages", padding=False)

    def add_result(self) -> None:
        """A player starts again whenever its file changes. So frames are shown singly until the video is whole."""
        shown = {"interactive": False, "elem_classes": "result"}
        self._newest = gr.HTML(visible=False, padding=False)
        self._video = gr.Video(label="Video", autoplay=True, loop=True, height=320, **shown)
        self._key_grid = gr.Image(
            label="Key frames, drawn as one image", format="png", height=240, visible=False, **shown
        )

    def connect(self, make_order: Callable[..., Order], form: dict[str, Any], text: gr.Textbox | None = None) -> None:
        """`make_order` takes the values of `form` by name. Enter in `text` starts too."""

        async def start(time: float, visitor: Visitor, *values: object) -> AsyncIterator[dict[Any, Any]]:
            visitor.press(self._action, time)
            job, shown = Job(lambda: make_order(**dict(zip(form, values, strict=True)))), dict[str, object]()
            async for _ in self._worker.watch(job, lambda: visitor.pressed_at == time):
                replaced = visitor.pressed_at != time and visitor.button == self._action
                yield {self._messages: gr.skip()} if replaced else self._show(job, shown)

        async def cancel(time: float, visitor: Visitor) -> None:
            visitor.press("Cancel", time)

        press = [gr.Number(0, visible=False), self._visitor]
        inputs, outputs = [*press, *form.values()], [self._messages, self._newest, self._video, self._key_grid]
        triggers = [self._start.click, *([text.submit] if text else [])]
        each_press = {"trigger_mode": "multiple", "show_progress": "hidden", "api_visibility": "undocumented"}
        running = gr.on(triggers, start, inputs, outputs, js=_timed(inputs), concurrency_limit=32, **each_press)
        running.then(None, js=_SHOW_REFUSAL)
        self._cancel.click(cancel, press, js=_timed(press), queue=False, **each_press)

    def _show(self, job: Job, shown: dict[str, object]) -> dict[Any, Any]:
        """What has changed since `shown`. The last video stays until there is a new one."""
        changes: dict[Any, Any] = {self._messages: _describe_job(job)}
        if job.key_grid is not shown.get("key_grid") or (job.newest is not None and "newest" not in shown):
            changes[self._key_grid] = gr.update(value=job.key_grid, visible=job.key_grid is not None)
            shown["key_grid"] = job.key_grid
        if job.ended:
            changes[self._newest] = gr.update(value="", visible=False)
        elif (newest := job.newest) is not None and newest is not shown.get("newest"):
            changes[self._newest] = gr.update(value=_inline_frame(newest), visible=True)
            shown["newest"] = newest
        if job.ended and job.video:
            changes[self._video] = str(job.video)
        return changes


def _timed(inputs: list[Any]) -> str:
    """JavaScript that puts the time of the press in the first input."""
    return f"(_, ...rest) => [performance.now(), ...rest.slice(0, {len(inputs) - 1})]"


def _inline_frame(frame: Image.Image) -> str:
    """A picture box would go blank while it fetched each frame."""
    ImageOps.contain(frame, _PREVIEW_SIZE).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return f'<img class="newest" alt="Newest frame" src="{source}">'


def _describe_job(job: Job) -> str:
    lines = []
    if job.problem:
        lines.append(f'<p role="alert" class="refusal">{html.escape(job.problem)}</p>')
    if job.count or not job.problem:
        lines.append(f'<p role="status"><b>{_progress(job)}</b></p>')
        lines += [f"<p>{html.escape(note)}</p>" for note in (job.order.notes if job.order else ())]
    return "".join(lines)


def _progress(job: Job) -> str:
    if job.ended and not job.video:
        return "Stopped, with no frames."
    if job.ended:
        return (
            f"Stopped. The video has the {job.count} finished frames."
            if job.stopped or job.problem
            else f"Done: {job.count} frames."
        )
    if job.stopped:
        return "Stopping…"
    if not (job.started and job.order):
        return "Waiting for a turn…"
    # Slow motion draws more than it expects where a clip is interlaced or its rate varies.
    return f"Drawing: {job.count} of {max(job.count, job.order.total)} frames."
