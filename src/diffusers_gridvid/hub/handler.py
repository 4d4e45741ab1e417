"""The handler for Inference Endpoints.

Request: `{"inputs": PROMPT, "parameters": {"num_frames": 28, "seed": 0, "negative_prompt": "", "preset": "default",
"loop": false}}`, where every parameter is optional. Limits: 1,000 characters a prompt, and 600 frames.
Reply: `{"video": BASE64_MP4, "content_type", "seed", "num_frames", "fps"}`. A bad request raises `ValueError`, which
`server.py` returns as status 400.
"""

import base64
import secrets
import tempfile
import threading
from pathlib import Path
from typing import Any

import torch

from ..media.write import write_video
from .serving import MAX_PROMPT_LENGTH, MAX_SEED, check_request, load_remote

_DEFAULTS = {"num_frames": 28, "seed": 0, "negative_prompt": "", "preset": "default", "loop": False}


class EndpointHandler:
    def __init__(self, path: str = ".") -> None:
        self.pipe = load_remote(path)
        self.pipe.set_progress_bar_config(disable=True)
        self._lock = threading.Lock()

    def __call__(self, data: Any) -> dict[str, Any]:
        parameters = data.get("parameters") or {} if isinstance(data, dict) else None
        if not isinstance(parameters, dict):
            raise ValueError('Send {"inputs": PROMPT, "parameters": {...}}.')
        for name, value in parameters.items():
            if name not in _DEFAULTS:
                raise ValueError(f"Unknown parameter {name[:50]!r}. Known: {', '.join(_DEFAULTS)}.")
            if type(value) is not type(_DEFAULTS[name]) or len(str(value)) > MAX_PROMPT_LENGTH:
                raise ValueError(f"{name} must be like {_DEFAULTS[name]!r}, in at most {MAX_PROMPT_LENGTH} characters.")
        options = {**_DEFAULTS, "seed": secrets.randbelow(MAX_SEED), **parameters}
        seed, fps = options.pop("seed"), self.pipe.grid_config.fps
        check_request(data.get("inputs"), options["num_frames"], seed)
        with self._lock, tempfile.TemporaryDirectory() as folder:
            frames = self.pipe.stream(data["inputs"], generator=torch.Generator().manual_seed(seed), **options)
            video = base64.b64encode(write_video(frames, Path(folder, "video.mp4"), fps).read_bytes()).decode()
        return {
            "video": video,
            "content_type": "video/mp4",
            "seed": seed,
            "num_frames": options["num_frames"],
            "fps": fps,
        }
