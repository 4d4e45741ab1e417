"""What the endpoint handler and the demo share. Both run where this package is not installed."""

from typing import Any

import torch
from diffusers import DiffusionPipeline

MAX_SERVED_FRAMES = 600
MAX_PROMPT_LENGTH = 1000
MAX_SEED = 2**32 - 1


def load_remote(model: str) -> Any:
    """A published repo, through diffusers' own loader, with the code that it carries."""
    cuda = torch.cuda.is_available()
    precision = {"dtype": torch.float16, "variant": "fp16"} if cuda else {"dtype": torch.float32}
    pipe = DiffusionPipeline.from_pretrained(model, trust_remote_code=True, use_safetensors=True, **precision)
    return pipe.to("cuda" if cuda else "cpu")


def check_request(prompt: Any, num_frames: Any, seed: Any) -> None:
    if not isinstance(prompt, str) or not prompt.strip() or len(prompt) > MAX_PROMPT_LENGTH:
        raise ValueError(f"The prompt must be text of 1 to {MAX_PROMPT_LENGTH} characters.")
    for name, value, least, most in (("num_frames", num_frames, 1, MAX_SERVED_FRAMES), ("seed", seed, 0, MAX_SEED)):
        if type(value) is not int or not least <= value <= most:
            raise ValueError(f"{name} must be a whole number from {least} to {most}.")
