"""What every source of training data yields."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PIL import Image

Opens = Literal["anywhere", "first", "never"]
Use = Literal["opening", "key", "window"]
"""What an example teaches: the start of a video, any other key grid, or in-betweens."""


@dataclass(frozen=True)
class Clip:
    """A captioned piece of footage that is decoded only when asked."""

    name: str
    caption: str
    identity: str
    """Changes whenever the pixels do; the cache is keyed on it."""
    read: Callable[[float | None], Iterable[Image.Image]]
    """Yields RGB frames at a frame rate, or at the clip's own for `None`."""
    spacing: int = 1
    """Video frames from one yielded frame to the next. Above 1, the clip serves only strides that it divides."""
    opens: Opens = "anywhere"
    """Which of its frames a video may open on. Unless "anywhere", the caption is true from the first frame only."""
    only: Use | None = None
    """The one kind of example that it may give, if it would mislead or crowd out others."""
    may_cut: bool = True
    """Whether to look for scene cuts."""


@dataclass(frozen=True)
class Rejection:
    """A clip that cannot be used, and why."""

    name: str
    reason: str


def file_identity(file: Path) -> str:
    """The change time is in it because tools can put a modification time back."""
    status = file.stat()
    return ascii((str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
