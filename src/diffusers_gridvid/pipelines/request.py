"""Checks of what a video is asked to start from and end on."""

from collections.abc import Sized
from typing import Any

from PIL import Image

from ..engine.frames import format_pixels, unpack_image
from ..engine.settings import check_count
from ..grid.layout import Layout
from ..media.images import to_pil
from .job import Job

_KEY_ADD_ONS = ("control_images", "ip_adapter_image", "ip_adapter_image_embeds")
_UNTRAINED = {
    "fast": (),
    "paper": ("image", "last_image", "loop"),
    "stock": ("image", "last_image", "video", "key_grid", *_KEY_ADD_ONS),
}


def check_request(
    job: Job, num_frames: int | None, image: Any, last_image: Any, video: Any, key_grid: Any, loop: bool
) -> None:
    given = {"image": image, "video": video, "key_grid": key_grid, "last_image": last_image, "loop": loop or None}
    names = [name for name, value in given.items() if value is not None]
    starts, endings = ([name for name in names if name in part] for part in (list(given)[:3], list(given)[3:]))
    for clash in (starts, endings):
        if len(clash) > 1:
            raise ValueError(f"{' and '.join(clash)} cannot be used together.")
    if num_frames is not None:
        check_count("num_frames", num_frames)
    elif endings:
        raise ValueError(f"{endings[0]} needs num_frames: an endless video has no last frame.")
    names += [name for name in _KEY_ADD_ONS if getattr(job.options, name) is not None]
    if untrained := [name for name in names if name in _UNTRAINED[job.config.recipe]]:
        raise ValueError(
            f"A {job.config.recipe} checkpoint was not trained for {untrained[0]}: that needs the fast recipe."
        )
    if isinstance(video, Sized) and num_frames is not None and len(video) >= num_frames:
        raise ValueError(f"num_frames={num_frames} counts the {len(video)} given frames, and leaves none to draw.")
    controls = job.options.control_images
    if (controls is None) != (job.pipe.controlnet is None):
        raise ValueError("control_images and a controlnet component go together.")
    stride = job.config.planner.stride
    if controls is not None and len(controls) < (needed := ((num_frames or 1) - 1) // stride + 1):
        raise ValueError(f"control_images needs one image a key frame: {needed}, not {len(controls)}.")


def unpack_key_grid(key_grid: Any, layout: Layout) -> list[Image.Image]:
    image = to_pil(key_grid)
    height, width = layout.canvas
    if abs(image.width / image.height - width / height) > 0.02:
        raise ValueError(f"key_grid must have the shape of {width}x{height}, not {image.width}x{image.height}.")
    return format_pixels(unpack_image(image, layout), "pil")
