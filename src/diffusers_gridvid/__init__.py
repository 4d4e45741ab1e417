"""Grid diffusion for text-to-video, as a diffusers community pipeline."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .engine.warp import WarpModel as WarpModel
    from .loading import load_pipeline as load_pipeline
    from .media.read import read_video as read_video
    from .media.write import write_video as write_video
    from .pipelines.sd import GridInterpolationPipeline as GridInterpolationPipeline
    from .pipelines.sd import GridText2VideoPipeline as GridText2VideoPipeline
    from .pipelines.sd import KeyGridPipeline as KeyGridPipeline
    from .pipelines.sdxl import GridXLInterpolationPipeline as GridXLInterpolationPipeline
    from .pipelines.sdxl import GridXLText2VideoPipeline as GridXLText2VideoPipeline
    from .pipelines.sdxl import KeyGridXLPipeline as KeyGridXLPipeline

__version__ = "0.6.0"

STARTER = str(Path(__file__).parent / "starter")
"""The folder of the weights that ship with the package."""
CUSTOM_PIPELINE = str(Path(__file__).parent / "custom_pipeline.py")
"""For the `custom_pipeline` argument of `DiffusionPipeline.from_pretrained`."""

# Importing torch and diffusers takes seconds, which `gridvid --help` and `read_video` should not pay.
_HOMES = {
    "GridInterpolationPipeline": "pipelines.sd",
    "GridText2VideoPipeline": "pipelines.sd",
    "GridXLInterpolationPipeline": "pipelines.sdxl",
    "GridXLText2VideoPipeline": "pipelines.sdxl",
    "KeyGridPipeline": "pipelines.sd",
    "KeyGridXLPipeline": "pipelines.sdxl",
    "WarpModel": "engine.warp",
    "load_pipeline": "loading",
    "read_video": "media.read",
    "write_video": "media.write",
}
__all__ = ["CUSTOM_PIPELINE", "STARTER", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
