"""The composite's components, and the stage that it builds from them for each role."""

import inspect
from typing import Any

import torch
from diffusers import DDIMScheduler

from .checkpoint import GridCheckpoint
from .job import Job, Prompts
from .stock import StockStage


class Composite(GridCheckpoint):
    """Stages are built afresh for each call, so they follow whatever a user swaps, compiles or offloads."""

    OPTIONAL_COMPONENTS = [
        *("interpolation_unet", "interpolation_scheduler", "fine_unet", "next_key_unet", "turbo_unet"),
        *("controlnet", "image_encoder", "feature_extractor"),
    ]
    _key_class: type
    _window_class: type
    interpolation_unet: Any
    interpolation_scheduler: Any
    fine_unet: Any
    next_key_unet: Any
    turbo_unet: Any
    controlnet: Any
    scheduler: Any
    components: Any
    progress_bar: Any
    register_modules: Any
    _get_signature_keys: Any
    maybe_free_model_hooks: Any

    def _register(self, arguments: dict[str, Any]) -> None:
        """Take the constructor's arguments."""
        modules, settings = self._get_signature_keys(self)
        components = {name: arguments[name] for name in modules}
        self.register_modules(**components)
        self.register_to_config(**{name: arguments[name] for name in settings})
        self._register_grid_config(arguments["grid_config"], trained=self.interpolation_unet is not None)
        for name, module in components.items():
            if name.endswith(("unet", "vae", "controlnet")) and module is not None:
                module.to(memory_format=torch.channels_last)

    @property
    def unets(self) -> list[Any]:
        return [unet for name, unet in self.components.items() if name.endswith("unet") and unet is not None]

    @property
    def key_stage(self) -> Any:
        """The key stage as a pipeline of its own. It shares this one's components."""
        return self._stage(self._key_class)

    @property
    def interpolation_stage(self) -> Any:
        """The interpolation stage as a pipeline of its own. It shares this one's components."""
        return self._window_stage(self.interpolation_unet)

    def encode_prompt(self, *args: Any, **kwargs: Any) -> Any:
        """As in the base's own pipeline."""
        return self.key_stage.encode_prompt(*args, **kwargs)

    def key_grid(self, prompt: Prompts = None, **options: Any) -> Any:
        """Draw only the first key grid. The same arguments and seed then give the video that opens on it."""
        return self._key_stage(options.get("preset"))(prompt, **options)

    def load_role_lora(self, role: str, source: Any, **kwargs: Any) -> None:
        """Load a safetensors LoRA into the UNet of "key", "coarse", "fine" or "next_key"."""
        kwargs.setdefault("use_safetensors", True)
        if role == "key":
            self.load_lora_weights(source, **kwargs)  # type: ignore[attr-defined]
        elif role in ("coarse", "fine", "next_key") and (unet := self._unet_for(role)) is not None:
            unet.load_lora_adapter(source, **{"prefix": "unet", **kwargs})
        else:
            raise ValueError(f"This checkpoint has no UNet for the role {role!r}.")

    def compile_blocks(self, **kwargs: Any) -> None:
        """Compile each UNet's repeated blocks, which takes far less time than compiling it whole."""
        for unet in self.unets:
            unet.compile_repeated_blocks(**kwargs)

    def _stage(self, stage_class: type, **swaps: Any) -> Any:
        offered = {**self.config, **self.components, "requires_safety_checker": False, **swaps}
        taken = inspect.signature(stage_class).parameters
        return stage_class(**{name: value for name, value in offered.items() if name in taken})

    def _window_stage(self, unet: Any) -> Any:
        if unet is None:
            raise ValueError("This checkpoint has no interpolation UNet. Train one with `gridvid train`.")
        return self._stage(self._window_class, unet=unet, scheduler=self.interpolation_scheduler or self.scheduler)

    def _unet_for(self, role: str) -> Any:
        if role == "next_key":
            return self.next_key_unet
        return self.fine_unet if role == "fine" and self.fine_unet is not None else self.interpolation_unet

    def stage_for(self, job: Job, role: str) -> Any:
        if job.config.recipe == "stock":
            return StockStage(self.unet, self.scheduler)
        return self._key_stage(job.options.preset) if role == "key" else self._window_stage(self._unet_for(role))

    def _key_stage(self, preset: str | None) -> Any:
        if preset != "turbo" or self.turbo_unet is None:
            return self.key_stage
        # The steps that it was distilled for.
        leaps = {"timestep_spacing": "trailing", "clip_sample": False, "set_alpha_to_one": True}
        scheduler = DDIMScheduler.from_config(self.scheduler.config, **leaps)
        return self._stage(self._key_class, unet=self.turbo_unet, scheduler=scheduler)
