"""What all our pipelines share: their config, the start of a call, loading, and saving with their code."""

import json
import os
import re
import warnings
from contextlib import ExitStack
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from diffusers import DiffusionPipeline, StableDiffusionPipeline
from safetensors import safe_open
from transformers import PreTrainedTokenizerBase
from transformers.models.clip.modeling_clip import CLIPEncoderLayer

from ..drawers.recipes import Networks, Recipe
from ..engine.call import Call
from ..engine.codecs import Codec, latent_factor
from ..engine.conditions import Text
from ..engine.domain import OPEN_DOMAIN_ADVICE, Domain, Reading
from ..engine.frames import Frame
from ..engine.inputs import as_frames
from ..engine.request import CALLBACK_TENSORS, Options, Prompts, Request, draw_seed
from ..engine.settings import GridConfig, Sampling, check_count
from .bundle import write_bundle
from .fades import is_blank, undo_fades
from .parts import check_parts, is_xl, safetensors_only

_SD2_KEY = "cond_stage_model.model.positional_embedding"  # OpenCLIP's, in a single file.


class GridPipeline(DiffusionPipeline):
    """Comes before a pipeline's Stable Diffusion parent, whose components and add-on loaders it works with."""

    _callback_tensor_inputs = CALLBACK_TENSORS
    _interrupt = False
    _num_timesteps = 0

    @property
    def grid_config(self) -> GridConfig:
        """The checkpoint's recipe, geometry, frame rate and presets."""
        return GridConfig.read(self.config["grid_config"])

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.grid_config)

    @property
    def domain(self) -> Domain | None:
        """All that the checkpoint can draw, if that is a closed set."""
        stored = self.grid_config.domain
        return Domain(stored) if stored else None

    @property
    def num_timesteps(self) -> int:
        """Of the grid being drawn."""
        return self._num_timesteps

    def sampling(self, preset: str = "default", **overrides: Any) -> Sampling:
        """The settings that a call with these arguments would use."""
        return self.recipe.sampling(preset, **overrides)

    def make_codec(self) -> Codec:
        return self.recipe.make_codec(self._ready_vae(), self._execution_device)

    def embed(self, prompts: list[str], clip_skip: int | None = None, **options: Any) -> Text:
        """`options` are those of `encode_prompt`, of which InstructPix2Pix's own takes too few."""
        # diffusers' own clip_skip fails on transformers 5, so the skipped layers are made to pass their input on.
        layers = [module for module in self.text_encoder.modules() if isinstance(module, CLIPEncoderLayer)]
        if clip_skip:
            check_count("clip_skip", clip_skip, len(layers))
        with ExitStack() as hooks:
            for layer in layers[-clip_skip:] if clip_skip else ():
                hooks.enter_context(layer.register_forward_hook(lambda _, inputs, output: inputs[0]))
            states, _ = StableDiffusionPipeline.encode_prompt(
                self, prompts, self._execution_device, 1, False, **options
            )
        return Text(states)

    # Calls

    def _networks(self, preset: str) -> Networks:
        raise NotImplementedError

    def _ready_vae(self) -> torch.nn.Module:
        return self.vae

    def _start_call(self, prompt: Prompts, keywords: dict[str, Any], **inputs: object) -> Call:
        """`keywords` are the fields of `Sampling` and `Options`. `inputs` are the caller's pictures and videos."""
        given = {name: value for name, value in keywords.items() if value is not None}
        overrides = {field.name: given.pop(field.name) for field in fields(Sampling) if field.name in given}
        if unknown := sorted(given.keys() - {field.name for field in fields(Options)}):
            raise TypeError(f"{type(self).__name__} takes no argument {', '.join(map(repr, unknown))}.")
        if given.keys() & {"prompt_2", "negative_prompt_2"} and not is_xl(self.unet):
            raise ValueError("Only SDXL has a second text encoder for prompt_2 and negative_prompt_2.")
        if "control_images" in given:
            given["control_images"] = list(as_frames(given["control_images"]))
        options = Options(**given)
        recipe = self.recipe.resized(options.width, options.height)
        recipe.check_arguments([*given, *(name for name, value in inputs.items() if value is not None)])
        check_parts(self)
        codec = recipe.make_codec(self._ready_vae(), self._execution_device)
        if options.output_type == "latent" and not codec.cells_are_latents:
            raise ValueError("This checkpoint encodes whole grids, so its frames have no latents of their own.")
        self._interrupt = False
        request = Request.parse(recipe.config, self.sampling(options.preset, **overrides), options, prompt)
        return Call(self, request, codec)

    # Closed domains

    def check_prompt(self, prompt: str) -> None:
        """Raise if this checkpoint has a closed domain, and `prompt` names no subject of it."""
        if domain := self._domain_for(prompt):
            domain.check_subject(prompt)

    def read_prompt(self, prompt: str, generator: torch.Generator | None = None) -> Reading | None:
        """What a checkpoint with a closed domain will draw for `prompt`, and which words it cannot. Otherwise `None`.

        The seed picks what a prompt leaves out. To learn that too, pass the call's `generator`, which is not used up.
        """
        if not (domain := self._domain_for(prompt)):
            return None
        domain.check_subject(prompt)
        return domain.read_in_turn([prompt], draw_seed(generator.clone_state()) if generator else None)[0]

    def maybe_convert_prompt(self, prompt: str | list[str], tokenizer: PreTrainedTokenizerBase) -> str | list[str]:
        """Spell a closed-domain prompt as its captions were. diffusers calls this on every prompt that it encodes."""
        convert, domain, prefix = super().maybe_convert_prompt, self.domain, self.recipe.window_prefix

        def spell(text: str) -> str:
            for (
                token
            ) in tokenizer.get_added_vocab():  # diffusers expands a token of several vectors only in its own case.
                text = re.sub(re.escape(token), token.replace("\\", r"\\"), text, flags=re.IGNORECASE)
            if domain is None or self._has_learnt_token(text):
                return convert(text, tokenizer)
            return (prefix if text.startswith(prefix) else "") + domain.read(text).caption

        return spell(prompt) if isinstance(prompt, str) else [spell(text) for text in prompt]

    def _settle_prompts(self, call: Call, by_seed: bool) -> None:
        """Refuse unknown subjects, warn of other unknown words, and fill in what the prompts leave out.

        With `by_seed`, the seed picks what is still open, unless an IP-Adapter's picture is there to decide it.
        """
        domain, request = self.domain, call.request
        if domain is None or call.options.prompt_embeds is not None:
            return
        settled: dict[int, list[str]] = {frame: [] for frame in request.prompts}
        for video, seed in enumerate(request.seeds):
            prompts = [texts[video] for texts in request.prompts.values()]
            readings = domain.read_in_turn(prompts, seed if by_seed and not call.options.has_image_prompt else None)
            for texts, prompt, reading in zip(settled.values(), prompts, readings, strict=True):
                if self._has_learnt_token(prompt):
                    named = domain.read(prompt).parts
                    texts.append(", ".join([prompt, *(p for slot, p in reading.parts.items() if slot not in named)]))
                    continue
                domain.check_subject(prompt)
                texts.append(reading.caption)
                if reading.note:
                    warnings.warn(reading.note, UnknownWordsWarning, stacklevel=3)
        call.request = replace(request, prompts=settled)

    @torch.no_grad()
    def _check_footage(self, frame: Frame) -> Frame:
        """Refuse a picture that a closed-domain checkpoint's VAE would turn to mush."""
        least = self.domain and self.domain.footage_psnr
        if not least or (psnr := frame.codec.round_trip_psnr(frame.pixels)) >= least or is_blank(frame.pixels):
            return frame
        if all(frame.codec.round_trip_psnr(pixels) < least for pixels in undo_fades(frame.pixels)):
            raise ValueError(
                "This checkpoint knows only footage like its training clips, and its VAE cannot represent this "
                f"({psnr:.0f} dB, where {least:.0f} is needed). {OPEN_DOMAIN_ADVICE}"
            )
        return frame

    def _domain_for(self, prompt: str) -> Domain | None:
        return None if self._has_learnt_token(prompt) else self.domain

    def _has_learnt_token(self, prompt: str) -> bool:
        """A textual inversion's token may stand for anything, so a prompt with one is taken as it is."""
        return any(token.lower() in prompt.lower() for token in self.tokenizer.get_added_vocab())

    # Loading and saving

    def _register_grid_config(self, stored: dict[str, Any] | None, trained: bool = True) -> None:
        """With nothing stored, a grid fills the UNet's own image, and a stock base's frame is that whole image."""
        if stored is None:
            size = self.unet.config.sample_size
            side = (size if isinstance(size, int) else max(size)) * latent_factor(self.vae) // (2 if trained else 1)
            stored = {"recipe": "fast" if trained else "stock", "width": side, "height": side}
        self.register_to_config(grid_config=asdict(Recipe.of(GridConfig.read(stored)).config))

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:
        """As in diffusers, but never from pickles, and in float32 unless told otherwise.

        With no dtype, diffusers loads fp16 files as a float32 UNet beside a float16 text encoder.
        """
        kwargs.setdefault("use_safetensors", True)
        if kwargs.get("torch_dtype") is None and kwargs.get("dtype") is None:
            kwargs["dtype"] = torch.float32
        return super().from_pretrained(os.fspath(pretrained_model_name_or_path), **kwargs)

    @classmethod
    def from_single_file(cls, pretrained_model_link_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:
        """A stock checkpoint from one safetensors file."""
        name = safetensors_only(pretrained_model_link_or_path)
        # A single file holds no configs. diffusers fetches its family's from the Hub, unless they lie beside it.
        if Path(name).with_name("model_index.json").exists():
            kwargs.setdefault("config", str(Path(name).parent))
        if "config" not in kwargs and Path(name).is_file():
            with safe_open(name, "pt") as tensors:
                if _SD2_KEY in tensors.keys():  # noqa: SIM118 (not a dict)
                    raise ValueError(
                        f"{name} is an SD 2.x file, which does not say whether it predicts noise or velocity, and the "
                        "repo that diffusers would ask is gone. Use the model's diffusers folder, or put that "
                        "folder's model_index.json and configs beside the file."
                    )
        return super().from_single_file(name, **kwargs)

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **kwargs: Any) -> Self:
        """As in diffusers, which would otherwise cast the shared components to float32 under the other pipeline."""
        if kwargs.get("torch_dtype") is None and kwargs.get("dtype") is None:
            kwargs["dtype"] = pipeline.unet.dtype
        return super().from_pipe(pipeline, **kwargs)

    @classmethod
    def _dict_from_json_file(cls, json_file: str | os.PathLike[str]) -> dict[str, Any]:
        # Otherwise the bundle named in `_class_name` would run in place of this class, and ask for trust.
        return {**super()._dict_from_json_file(json_file), "_class_name": cls.__name__}

    def to_json_file(self, json_file_path: str | os.PathLike[str]) -> None:
        """Write `model_index.json` and, beside it, the code that it names. Every route of saving comes here."""
        path = Path(json_file_path)
        module = self._save_code(path.parent)
        for file in (file for part in [*self.config, "warp"] for file in path.parent.glob(f"{part}/*config.json")):
            _write_config(file, json.loads(file.read_bytes()))
        _write_config(path, {**json.loads(self.to_json_string()), "_class_name": [module, type(self).__name__]})

    def _save_code(self, folder: Path) -> str:
        return write_bundle(folder, type(self).__name__)


class UnknownWordsWarning(UserWarning):
    """A checkpoint with a closed domain left part of a prompt out."""


def _write_config(file: Path, config: dict[str, Any]) -> None:
    """Without the paths that the libraries record of the machine that loaded it."""
    kept = {key: value for key, value in config.items() if not key.endswith("name_or_path")}
    file.write_text(json.dumps(kept, indent=2) + "\n", encoding="utf-8")
