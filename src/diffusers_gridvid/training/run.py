"""One training run: prepare the data, train each network in turn, and assemble the checkpoint."""

import copy
import gc
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from diffusers import (
    AutoencoderKL,
    DPMSolverMultistepScheduler,
    SchedulerMixin,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTokenizer

from ..data.clip import Clip, Rejection
from ..data.prepare import Prepared, frames_in, prepare
from ..engine.settings import TURBO_STEPS, GridConfig
from ..hub.facts import Facts
from ..loading import load_pipeline, load_unet
from ..media.files import replacing
from ..pipelines.adapter import widen
from ..pipelines.parts import LATENT_SCALE_KEY
from ..pipelines.sd import GridText2VideoPipeline
from ..pipelines.stages import OneGridPipeline
from ..pipelines.video import VideoPipeline
from .adapters import write_snapshot
from .config import merge
from .examples import STILL_PATTERNS, Examples, patterns_by_network
from .history import Lesson
from .miniature import borrowed_vae, miniature_base
from .networks import COMPONENTS, cast_frozen, choose_trainable, load_trained, merge_trained, window_scheduler
from .samples import write_sample
from .setup import Setup, load_base
from .state import saved_step
from .tasks.autoencoder import AutoencoderTask
from .tasks.denoising import DenoisingTask
from .tasks.distillation import DistillationTask
from .tasks.text_encoder import TextEncoderTask
from .trainer import Task, Trainer

_BASE_STAGES = ("vae", "text", "still")
_VAE_CLIPS = 2000  # Their pixels are cached, which takes far more disk than latents do.


class Run:
    """Everything but the checkpoint itself lives under `training/` in `output`."""

    def __init__(self, setup: Setup, output: Path, accelerator: Accelerator) -> None:
        self.setup, self.config, self.accelerator = setup, setup.config, accelerator
        self.output, self.folder = output, output / "training"
        self.clips: Callable[[], Iterable[Clip | Rejection]] = setup.clips
        self.grid, self.recipe = setup.grid, setup.recipe
        self.patterns = patterns_by_network(self.recipe)
        if self.config.distils:
            if not self.recipe.holds_cells:
                raise ValueError("Only the fast recipe can be distilled into a turbo preset.")
            self.patterns["turbo"] = self.patterns["key"]
        self.source = str(self.folder / "base") if setup.builds_base else self.config.base
        self.data: Prepared
        # Under a LoRA nearly all weights are frozen, and float16, in which bases are published, halves their memory.
        self.weight_dtype = (
            torch.float16 if self.config.lora_rank and accelerator.mixed_precision != "no" else torch.float32
        )

    def trainers(self, only: Collection[str] = ()) -> Iterator[Trainer]:
        """Each unfinished stage, built once the caller is done with the one before, and gone before the next."""
        if unknown := set(only) - self.patterns.keys():
            raise ValueError(
                f"This run has no network {', '.join(sorted(unknown))}. It has: {', '.join(self.patterns)}."
            )
        if "turbo" in only and "key" not in only and not self.is_finished("key"):
            raise ValueError("The turbo stage distils the key UNet, so that must finish first.")
        if self.lacks_base:
            yield from self._build_base()
        elif self.setup.builds_base and (short := [name for name in _BASE_STAGES if not self.is_finished(name)]):
            self.accelerator.print(f"The base is built, so {', '.join(short)} take no more steps in this folder.")
        choose_trainable(copy.deepcopy(self.shared.unet), self.config)  # Fail now, and not once all clips are encoded.
        vae = self.shared.vae if self.recipe.codec_class.cells_are_latents else None
        self.data = self._prepare(self.clips, self.grid, vae)
        self._require(self.data)
        for name in self.waiting(only):
            yield self._unet_trainer(name)
            self.release()

    def waiting(self, only: Collection[str] = ()) -> list[str]:
        return [name for name in self.patterns if not self.is_finished(name) and (name in only or not only)]

    def ready_networks(self) -> list[str]:
        """Those that a checkpoint written now would have: the finished ones, and any that it has already."""
        written = Facts.load(self.output).steps
        ready = [name for name in self.patterns if self.is_finished(name) or name in written]
        # A key UNet that can go on from its own cells needs no other, since the warp draws the in-betweens.
        needed = ["key"] if self.recipe.holds_cells else self.patterns
        return ready if set(needed) <= set(ready) else []

    def grid_for(self, networks: Collection[str], measured: dict[str, float | str] | None = None) -> GridConfig:
        """With the presets of a checkpoint of these networks. The user's settings win over measured ones."""
        presets = merge({"default": measured or {}}, self.grid.presets)
        if self.recipe.shares_window_unet:
            presets["default"] = {"in_betweens": "mixed", **presets["default"]}
        if "interpolation" in self.patterns and "interpolation" not in networks:
            presets = {name: {**settings, "in_betweens": "warp"} for name, settings in presets.items()}
        if "turbo" in networks:
            turbo = {"num_inference_steps": TURBO_STEPS, "guidance_scale": 1.0, "interpolation_steps": 1}
            presets = merge({"turbo": turbo}, presets)
        return replace(self.grid, presets=presets)

    @property
    def lacks_base(self) -> bool:
        return self.setup.builds_base and not (self.folder / "base" / "model_index.json").exists()

    @property
    def makes_adapter(self) -> bool:
        """Whether what it learns is small, and fits the other fine-tunes of a still-image base."""
        return bool(self.config.lora_rank and self.setup.base and not self.setup.base.recipe.draws_grids)

    @property
    def lesson(self) -> Lesson:
        return Lesson(self.data.digest, f"{self.data.trained_clips:,} clips from {self.setup.data}")

    def is_finished(self, name: str) -> bool:
        if name == "vae" and self.config.vae:
            return True
        return saved_step(self.state(name)) >= self.config.stage(name).steps

    @cached_property
    def shared(self) -> VideoPipeline:
        """The base without its UNets' weights: they are loaded one at a time."""
        pipe = self.setup.base or load_base(self.source)
        for name in ("vae", "text_encoder", "text_encoder_2", "safety_checker"):
            if getattr(pipe, name, None) is not None:
                getattr(pipe, name).to(self.accelerator.device).requires_grad_(False)
        if self.accelerator.mixed_precision == "fp16":  # In which SDXL's VAE overflows.
            full_precision = torch.autocast(self.accelerator.device.type, enabled=False)
            pipe.vae.encode, pipe.vae.decode = full_precision(pipe.vae.encode), full_precision(pipe.vae.decode)
        return pipe

    def starting_unet(self, name: str) -> UNet2DConditionModel:
        """The base's UNet for this role if it has one, or else its key UNet, widened. On the CPU."""
        if name == "turbo":
            unet = self.finished_unet("key")
        else:
            has_own = self._base_has(name)
            unet = load_unet(self.source, COMPONENTS[name] if has_own else "unet", self.weight_dtype)
            if not has_own and name != "key":
                widen(unet, labelled=self.recipe.shares_window_unet)
        unet.register_to_config(**{LATENT_SCALE_KEY: self.shared.vae.config.scaling_factor})
        torch.manual_seed(self.config.seed)
        choose_trainable(unet, self.config)
        return unet

    def finished_unet(self, name: str) -> UNet2DConditionModel:
        return merge_trained(self.starting_unet(name), self.state(name)).to(self.weight_dtype)

    def own_schedulers(self) -> dict[str, SchedulerMixin]:
        """Those that take the place of the base's."""
        if not self.recipe.shares_window_unet:
            return {}
        base, settings = self.shared.scheduler, self.config.sampler
        if self.config.betas:
            start, end = self.config.betas
            settings = {**settings, "beta_schedule": "linear", "beta_start": start, "beta_end": end}
        key = DPMSolverMultistepScheduler.from_config(base.config, **settings)
        windows = self.shared.interpolation_scheduler if self._base_has("interpolation") else window_scheduler(base)
        return {"scheduler": key, "interpolation_scheduler": windows}

    def assemble(self, grid: GridConfig, **unets: UNet2DConditionModel) -> VideoPipeline:
        """A composite from the base's other components and just these UNets."""
        shared = self.shared
        components = {name: part for name, part in shared.components.items() if not name.endswith("unet")}
        components |= {"interpolation_scheduler": shared.scheduler, **self.own_schedulers()}
        pipe = type(shared)(**components, **unets, grid_config=asdict(grid))
        if "force_zeros_for_empty_prompt" in pipe.config:  # Training drops a caption by encoding the empty one.
            pipe.register_to_config(force_zeros_for_empty_prompt=False)
        return pipe

    def _base_has(self, name: str) -> bool:
        """Whether it has a UNet that has learnt this very role."""
        base = self.shared
        return base.grid_config.recipe == self.grid.recipe and getattr(base, COMPONENTS[name]) is not None

    def _unet_trainer(self, name: str) -> Trainer:
        unet, accelerator = self.starting_unet(name), self.accelerator
        examples, held_back = (
            Examples(shots, self.patterns[name]) for shots in (self.data.training, self.data.held_back)
        )
        frozen_dtype = torch.float32
        if accelerator.native_amp and self.config.lora_rank:
            frozen_dtype = torch.float16 if accelerator.mixed_precision == "fp16" else torch.bfloat16
        cast_frozen(unet, frozen_dtype)
        if self.config.gradient_checkpointing:
            unet.enable_gradient_checkpointing()
        unet.to(self.accelerator.device).train()
        if name in ("key", "turbo"):
            pipe: OneGridPipeline = self.assemble(self.grid, unet=unet).key_stage
        else:
            pipe = self.assemble(self.grid, unet=self.shared.unet, interpolation_unet=unet).interpolation_stage
        parts = pipe, examples, self.config.stage(name)
        task: Task
        if name == "turbo":
            cast_frozen(teacher := self.finished_unet("key").requires_grad_(False), frozen_dtype)
            task = DistillationTask(*parts, teacher, self.recipe.sampling().guidance_scale, held_back)
        else:
            task = DenoisingTask(*parts, held_back)
        prompts, folder = self.config.sample_prompts, self.folder / "samples"
        return Trainer(
            task,
            self.config.stage(name),
            self.config,
            accelerator,
            self.state(name),
            sample=partial(write_sample, pipe, examples, prompts, folder, name, accelerator),
            lesson=self.lesson,
            after_save=partial(write_snapshot, self, name)
            if self.config.snapshots and self.recipe.holds_cells
            else None,
        )

    def _build_base(self) -> Iterator[Trainer]:
        """Train a VAE, a text encoder and a still-image model, as Stable Diffusion's makers did before the paper."""
        width, height = self.grid.latent_aligned_size
        grid = replace(self.grid, recipe="fast", side=1, width=width, height=height, first_cell_first=False)
        torch.manual_seed(self.config.seed)
        if self.config.base == "scratch":
            captions = (clip.caption for clip in islice(self.clips(), 100_000) if isinstance(clip, Clip))
            parts = miniature_base(captions, borrowed_vae(self.config.vae) if self.config.vae else None)
        else:
            base = load_pipeline(self.config.base, device="cpu", dtype=torch.float32)
            parts = {name: getattr(base, name) for name in ("vae", "text_encoder", "tokenizer", "unet", "scheduler")}
        parts["tokenizer"] = self._keep_tokenizer(parts["tokenizer"])
        pipe = GridText2VideoPipeline(**parts, grid_config=asdict(replace(grid, domain=None))).to(
            self.accelerator.device
        )
        first = self._prepare(lambda: islice(self.clips(), _VAE_CLIPS), grid, pipe.vae if self.config.vae else None)
        if first.clips + first.rejected < _VAE_CLIPS:  # That was all of them, so fail before the base is trained.
            self._require(first)
        shots = first.training

        def stage(name: str, attribute: str, make_task: Callable[[], Task]) -> Iterator[Trainer]:
            if not self.is_finished(name):
                torch.manual_seed(self.config.seed)
                yield Trainer(make_task(), self.config.stage(name), self.config, self.accelerator, self.state(name))
                self.release()
            load_trained(getattr(pipe, attribute).requires_grad_(False), self.state(name), attribute)

        yield from stage("vae", "vae", lambda: AutoencoderTask(pipe.vae, shots))
        yield from stage("text", "text_encoder", lambda: TextEncoderTask(pipe.text_encoder, pipe.tokenizer, shots))
        latents, budget = self._prepare(self.clips, grid, pipe.vae), self.config.stage("still")
        stills, held_back = (Examples(shots, STILL_PATTERNS) for shots in (latents.training, latents.held_back))
        yield from stage("still", "unet", lambda: DenoisingTask(pipe.key_stage, stills, budget, held_back))
        if self.accelerator.is_main_process:
            pipe.unet.register_to_config(sample_size=max(grid.size) // 8)
            still = StableDiffusionPipeline(
                **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
            )
            with replacing(self.folder / "base") as draft:
                still.save_pretrained(draft)
        self.accelerator.wait_for_everyone()

    def _prepare(
        self, clips: Callable[[], Iterable[Clip | Rejection]], grid: GridConfig, vae: AutoencoderKL | None
    ) -> Prepared:
        needed = max(frames_in(patterns[0].span) for patterns in self.patterns.values())
        keep = needed if self.config.hold_back_endings else None
        return prepare(clips, self.folder / "cache", grid, vae, self.accelerator, self.setup.spans, keep)

    def _require(self, data: Prepared) -> None:
        data.require({name: patterns[0].span for name, patterns in self.patterns.items()}, self.grid.fps)

    def _keep_tokenizer(self, tokenizer: CLIPTokenizer) -> CLIPTokenizer:
        """The first one that this run made: learning merges breaks ties differently each time."""
        folder = self.folder / "tokenizer"
        if self.accelerator.is_main_process and not folder.exists():
            with replacing(folder) as draft:
                tokenizer.save_pretrained(draft)
        self.accelerator.wait_for_everyone()
        return type(tokenizer).from_pretrained(folder)

    def state(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def release(self) -> None:
        self.accelerator.free_memory()
        gc.collect()
