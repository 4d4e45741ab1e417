"""What the stages and the composite share: loading, saving with their code, and turning cells into output."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import StableDiffusionPipeline

from ..engine.codecs import Codec, make_codec, round_trip_psnr
from ..engine.frames import fit_pixels
from ..engine.settings import PAPER_PREFIX, GridConfig
from .bundle import write_bundle
from .domain import OPEN_DOMAIN_ADVICE, check_subject, parse_prompt
from .job import CALLBACK_TENSORS

OUTPUT_TYPES = ("pil", "np", "pt", "latent")


def check_output_type(output_type: str, config: GridConfig) -> None:
    if output_type not in OUTPUT_TYPES:
        raise ValueError(f"output_type must be one of {', '.join(OUTPUT_TYPES)}, not {output_type!r}.")
    if output_type == "latent" and config.recipe == "paper":
        raise ValueError("A paper checkpoint encodes whole grids, so its frames have no latents of their own.")


class GridCheckpoint:
    """A mixin for every pipeline of ours. It comes before the diffusers parent."""

    _callback_tensor_inputs = CALLBACK_TENSORS
    _interrupt = False
    _num_timesteps = 0
    config: Any
    vae: Any
    unet: Any
    tokenizer: Any
    _execution_device: Any
    register_to_config: Any

    @property
    def grid_config(self) -> GridConfig:
        """The checkpoint's recipe, geometry, frame rate and presets."""
        return GridConfig.read(self.config["grid_config"])

    @property
    def num_timesteps(self) -> int:
        """Of the grid being drawn."""
        return self._num_timesteps

    def _register_grid_config(self, stored: dict[str, Any] | None, trained: bool = True) -> None:
        """With nothing stored, a grid fills the UNet's own image, and a stock base's frame is that whole image."""
        if stored is None:
            side = np.max(self.unet.config.sample_size) * 2 ** (len(self.vae.config.block_out_channels) - 1)
            side = int(side) // (2 if trained else 1)
            stored = {"recipe": "fast" if trained else "stock", "width": side, "height": side}
        self.register_to_config(grid_config=asdict(GridConfig.read(stored)))

    def make_codec(self) -> Codec:
        return make_codec(self.vae, self.grid_config, self._execution_device)

    @torch.no_grad()
    def check_footage(self, image: Any) -> None:
        """Refuse a picture that a closed-domain checkpoint's VAE would turn to mush."""
        domain = self.grid_config.domain
        if image is None or not domain or "footage_psnr" not in domain:
            return
        pixels = fit_pixels(image if isinstance(image, list) else [image], self.grid_config.size)
        if (psnr := round_trip_psnr(self.make_codec(), pixels)) < domain["footage_psnr"]:
            raise ValueError(
                f"This checkpoint knows only its own sprite world, and its VAE cannot represent this footage "
                f"({psnr:.0f} dB, where {domain['footage_psnr']:.0f} is needed). {OPEN_DOMAIN_ADVICE}"
            )

    def screen(self, pixels: torch.Tensor) -> torch.Tensor:
        """Black out what the base's safety checker flags."""
        checker = getattr(self, "safety_checker", None)
        if checker is None:
            return pixels
        _, flags = StableDiffusionPipeline.run_safety_checker(self, pixels.clone(), pixels.device, checker.dtype)
        return pixels.masked_fill(torch.tensor(flags, device=pixels.device).view(-1, 1, 1, 1), -1)

    def check_prompt(self, prompt: str) -> None:
        """Raise if this checkpoint has a closed domain, and `prompt` names no subject of it."""
        if domain := self._domain_for(prompt):
            check_subject(prompt, domain)

    def _domain_for(self, prompt: str) -> dict[str, Any] | None:
        """A textual inversion's token may stand for anything, so a prompt with one is taken as it is."""
        return None if any(token in prompt for token in self.tokenizer.get_added_vocab()) else self.grid_config.domain

    def maybe_convert_prompt(self, prompt: Any, tokenizer: Any) -> Any:
        """Spell a closed-domain prompt as its captions were. diffusers calls this on every prompt that it encodes."""
        if isinstance(prompt, list):
            return [self.maybe_convert_prompt(text, tokenizer) for text in prompt]
        if not (domain := self._domain_for(prompt)):
            return super().maybe_convert_prompt(prompt, tokenizer)  # type: ignore[misc]
        return PAPER_PREFIX * prompt.startswith(PAPER_PREFIX) + " ".join(parse_prompt(prompt, domain).values())

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        """As in diffusers, but never from pickles, and in float32 unless told otherwise.

        With no dtype, diffusers loads fp16 files as a float32 UNet beside a float16 text encoder.
        """
        kwargs.setdefault("use_safetensors", True)
        if kwargs.get("torch_dtype") is None and kwargs.get("dtype") is None:
            kwargs["dtype"] = torch.float32
        return super().from_pretrained(os.fspath(pretrained_model_name_or_path), **kwargs)  # type: ignore[misc]

    @classmethod
    def _dict_from_json_file(cls, json_file: str | os.PathLike[str]) -> dict[str, Any]:
        # Otherwise the bundle named in `_class_name` would run in place of this class, and ask for trust.
        return {**super()._dict_from_json_file(json_file), "_class_name": cls.__name__}  # type: ignore[misc]

    def to_json_file(self, json_file_path: str | os.PathLike[str]) -> None:
        """Write `model_index.json` and, beside it, the code that it names. Every route of saving comes here."""
        path, name = Path(json_file_path), type(self).__name__
        for file in (file for part in self.config for file in path.parent.glob(f"{part}/*config.json")):
            _write_config(file, json.loads(file.read_bytes()))
        index = json.loads(self.to_json_string())  # type: ignore[attr-defined]
        _write_config(path, {**index, "_class_name": [write_bundle(path.parent, name), name]})


def _write_config(file: Path, config: dict[str, Any]) -> None:
    """Without the paths that the libraries record of the machine that loaded it."""
    kept = {key: value for key, value in config.items() if not key.endswith("name_or_path")}
    file.write_text(json.dumps(kept, indent=2) + "\n", encoding="utf-8")
