"""The composite's components: which UNet draws which role, the warp network, and the stages that share them."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from diffusers import DDIMScheduler, DiffusionPipeline, UNet2DConditionModel

from ..drawers.recipes import Networks
from ..engine.settings import Sampling
from ..engine.warp import WarpModel
from ..grid.steps import Role
from .adapter import apply_adapter, find_adapter
from .add_ons import Weights, add_embedding, add_lora
from .bundle import default_warp, write_bundle
from .stages import KeyStage, OneGridPipeline, WindowStage

GRID_UNETS = ["interpolation_unet", "fine_unet", "next_key_unet", "turbo_unet"]
GRID_COMPONENTS = [*GRID_UNETS, "interpolation_scheduler", "controlnet", "image_encoder", "feature_extractor"]
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "token")


class CompositeParts(OneGridPipeline):
    """Components are looked up at each call, so calls follow whatever a user swaps, compiles or offloads."""

    key_stage_class: ClassVar[type[KeyStage]]
    interpolation_stage_class: ClassVar[type[WindowStage]]
    _warp: WarpModel | None = None

    @property
    def unets(self) -> list[UNet2DConditionModel]:
        return [unet for name, unet in self.components.items() if name.endswith("unet") and unet is not None]

    @property
    def key_stage(self) -> KeyStage:
        """The key stage as a pipeline of its own. It shares this one's components."""
        return self.key_stage_class(**self._arguments_for(self.key_stage_class))

    @property
    def interpolation_stage(self) -> WindowStage:
        """The interpolation stage as a pipeline of its own. It shares this one's components."""
        if self.interpolation_unet is None:
            raise ValueError("This checkpoint has no interpolation UNet. Train one with `gridvid train`.")
        own = {"unet": self.interpolation_unet, "scheduler": self.interpolation_scheduler or self.scheduler}
        return self.interpolation_stage_class(**self._arguments_for(self.interpolation_stage_class) | own)

    @property
    def warp(self) -> WarpModel:
        """The warp network, loaded when it is first needed.

        It is no component of `model_index.json`, where a class of ours could be loaded only by running remote code.
        """
        if self._warp is None:
            self._warp = default_warp()
        return self._warp

    def load_warp(self, model: str | os.PathLike[str], **kwargs: Any) -> None:
        """Use the `WarpModel` in this folder or Hub repo in place of the shipped one. Saving keeps it."""
        self._warp = WarpModel.from_pretrained(os.fspath(model), use_safetensors=True, **kwargs)
        self.register_to_config(grid_config=asdict(replace(self.grid_config, own_warp=True)))

    def load_grid_adapter(self, adapter: str | os.PathLike[str], **hub_options: Any) -> None:
        """Make this still-image checkpoint a video model, with an adapter's file, folder or Hub id. It is merged in."""
        apply_adapter(self, find_adapter(adapter, **hub_options))

    def load_role_lora(
        self, role: str, source: str | os.PathLike[str] | Weights, strength: float = 1.0, **kwargs: Any
    ) -> None:
        """Add a safetensors LoRA to the UNet of "key", "coarse", "fine" or "next_key", beside any that it has."""
        if (unet := self._networks("default").unets.get(cast(Role, role))) is None:
            raise ValueError(f"This checkpoint has no UNet for the role {role!r}.")
        unets = [unet, self.turbo_unet] if role == "key" and self.turbo_unet is not None else [unet]
        add_lora(self, unets, source, strength, **kwargs)

    def load_embedding(self, file: str | os.PathLike[str], token: str | None = None) -> str:
        """Load a safetensors textual inversion in diffusers' or Civitai's form. Returns the token for prompts."""
        return add_embedding(self, file, token)

    def compile_blocks(self, **kwargs: Any) -> None:
        """Compile each UNet's repeated blocks, which takes far less time than compiling it whole."""
        for unet in self.unets:
            unet.compile_repeated_blocks(**kwargs)

    def sampling(self, preset: str = "default", **overrides: Any) -> Sampling:
        key_only = self.interpolation_unet is None and self.recipe.draws_grids and self.grid_config.stride > 1
        if key_only and overrides.setdefault("in_betweens", "warp") != "warp":
            raise ValueError('This checkpoint has no interpolation UNet, so in_betweens can only be "warp".')
        return super().sampling(preset, **overrides)

    def _networks(self, preset: str) -> Networks:
        key, scheduler = self.unet, self.scheduler
        if preset == "turbo" and self.turbo_unet is not None:
            # The steps that it was distilled for.
            leaps = {"timestep_spacing": "trailing", "clip_sample": False, "set_alpha_to_one": True}
            key, scheduler = self.turbo_unet, DDIMScheduler.from_config(scheduler.config, **leaps)
        by_role: dict[Role, UNet2DConditionModel | None] = {
            "key": key,
            "next_key": self.next_key_unet,
            "coarse": self.interpolation_unet,
            "half": self.interpolation_unet,
            "fine": self.fine_unet or self.interpolation_unet,
        }
        unets = {role: unet for role, unet in by_role.items() if unet is not None}
        return Networks(unets, scheduler, self.interpolation_scheduler or self.scheduler, self.controlnet)

    def _finish_init(self, grid_config: dict[str, Any] | None) -> None:
        self._register_grid_config(grid_config, trained=self.interpolation_unet is not None)
        for module in filter(None, (*self.unets, self.vae, self.controlnet)):
            module.to(memory_format=torch.channels_last)

    def _arguments_for(self, stage: type[OneGridPipeline]) -> dict[str, Any]:
        offered = {**self.config, **self.components, "requires_safety_checker": False}
        offered["grid_config"] = asdict(replace(self.grid_config, own_warp=False))
        components, settings = stage._get_signature_keys(stage)
        return {name: offered[name] for name in (*components, *settings)}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Self:
        pipe = super().from_pretrained(pretrained_model_name_or_path, **kwargs)
        if pipe.grid_config.own_warp:
            hub_options = {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs}
            pipe.load_warp(pretrained_model_name_or_path, subfolder="warp", **hub_options)
        return pipe

    @classmethod
    def from_pipe(cls, pipeline: DiffusionPipeline, **kwargs: Any) -> Self:
        pipe = super().from_pipe(pipeline, **kwargs)
        pipe._warp = getattr(pipeline, "_warp", None)
        return pipe

    def _save_code(self, folder: Path) -> str:
        if self.grid_config.own_warp:  # The installed code runs no bundle, so it needs a copy outside.
            self.warp.save_pretrained(folder / "warp")
        return write_bundle(folder, type(self).__name__, self.warp)
