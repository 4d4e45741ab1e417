"""One training run: prepare the data, train each network in turn, and assemble the checkpoint."""

import gc
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from diffusers import DPMSolverMultistepScheduler, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTokenizer

from ..data.clip import Clip, Rejection
from ..data.prepare import Prepared, prepare
from ..data.shots import ShotIndex
from ..engine.settings import GridConfig
from ..loading import load_pipeline
from ..pipelines.parts import LATENT_SCALE_KEY
from ..pipelines.sd import GridText2VideoPipeline
from ..pipelines.stages import OneGridPipeline
from ..pipelines.video import VideoPipeline
from .examples import STILL_PATTERNS, Examples, patterns_by_network
from .miniature import borrowed_vae, miniature_base
from .networks import choose_trainable, load_trained, widen, window_scheduler
from .samples import write_sample
from .setup import Setup
from .state import saved_step
from .tasks.autoencoder import AutoencoderTask
from .tasks.denoising import DenoisingTask
from .tasks.distillation import DistillationTask
from .tasks.text_encoder import TextEncoderTask
from .trainer import Task, Trainer

COMPONENTS = {"key": "unet", **{name: f"{name}_unet" for name in ("interpolation", "fine", "next_key", "turbo")}}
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
        if "turbo" in self.config.stages and self.config.stage("turbo").steps:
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
        if self.setup.builds_base and not (self.folder / "base" / "model_index.json").exists():
            yield from self._build_base()
        elif self.setup.builds_base and (short := [name for name in _BASE_STAGES if not self.is_finished(name)]):
            self.accelerator.print(f"The base is built, so {', '.join(short)} take no more steps in this folder.")
        vae = self.shared.vae if self.recipe.codec_class.cells_are_latents else None
        self.data = prepare(self.clips, self.folder / "cache", self.grid, vae, self.accelerator)
        self._require(self.data)
        for name, patterns in self.patterns.items():
            if not self.is_finished(name) and (name in only or not only):
                yield self._unet_trainer(name, Examples(self.data.training, patterns))
                self.release()

    def is_finished(self, name: str) -> bool:
        if name == "vae" and self.config.vae:
            return True
        return saved_step(self._state(name)) >= self.config.stage(name).steps

    @cached_property
    def shared(self) -> VideoPipeline:
        """The base without its UNets' weights: they are loaded one at a time."""
        dtypes = {"default": torch.float32, **dict.fromkeys(COMPONENTS.values(), torch.float16)}
        pipe = load_pipeline(self.source, device="cpu", dtype=dtypes)
        for name in COMPONENTS.values():
            if getattr(pipe, name) is not None:
                getattr(pipe, name).to("meta")
        for name in ("vae", "text_encoder", "text_encoder_2", "safety_checker"):
            if getattr(pipe, name, None) is not None:
                getattr(pipe, name).to(self.accelerator.device).requires_grad_(False)
        return pipe

    def starting_unet(self, name: str) -> UNet2DConditionModel:
        """The base's UNet for this role if it has one, or else its key UNet, widened. On the CPU."""
        if name == "turbo":
            unet = self.finished_unet("key")
        else:
            base = load_pipeline(self.source, device="cpu", dtype=self.weight_dtype)
            own = getattr(base, COMPONENTS[name]) if base.grid_config.recipe == self.grid.recipe else None
            unet = own or base.unet
            if own is None and name != "key":
                widen(unet, labelled=self.recipe.shares_window_unet)
        unet.register_to_config(**{LATENT_SCALE_KEY: self.shared.vae.config.scaling_factor})
        torch.manual_seed(self.config.seed)
        choose_trainable(unet, self.config)
        return unet

    def finished_unet(self, name: str) -> UNet2DConditionModel:
        unet = self.starting_unet(name)
        load_trained(unet, self._state(name), "unet")
        if self.config.lora_rank:
            unet.fuse_lora()
            unet.unload_lora()
        return unet.to(self.weight_dtype)

    def assemble(self, grid: GridConfig, **unets: UNet2DConditionModel) -> VideoPipeline:
        """A composite from the base's other components and just these UNets."""
        shared = self.shared
        components = {name: part for name, part in shared.components.items() if not name.endswith("unet")}
        components["interpolation_scheduler"] = shared.scheduler
        if self.recipe.shares_window_unet:
            components["scheduler"] = DPMSolverMultistepScheduler.from_config(
                shared.scheduler.config, **self.config.sampler
            )
            components["interpolation_scheduler"] = window_scheduler(shared.scheduler)
        pipe = type(shared)(**components, **unets, grid_config=asdict(grid))
        if "force_zeros_for_empty_prompt" in pipe.config:  # Training drops a caption by encoding the empty one.
            pipe.register_to_config(force_zeros_for_empty_prompt=False)
        return pipe

    def _unet_trainer(self, name: str, examples: Examples) -> Trainer:
        unet = self.starting_unet(name)
        half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(self.accelerator.mixed_precision)
        if half and self.config.lora_rank:  # Autocast would cast the frozen weights at every step anyway.
            for weight in unet.parameters():
                weight.data = weight.data if weight.requires_grad else weight.data.to(half)
        if self.config.gradient_checkpointing:
            unet.enable_gradient_checkpointing()
        unet.to(self.accelerator.device).train()
        if name in ("key", "turbo"):
            pipe: OneGridPipeline = self.assemble(self.grid, unet=unet).key_stage
        else:
            pipe = self.assemble(self.grid, unet=self.shared.unet, interpolation_unet=unet).interpolation_stage
        parts = pipe, examples, self.config.stage(name)
        if name == "turbo":
            task: Task = DistillationTask(
                *parts,
                self.finished_unet("key").to(half if half and self.config.lora_rank else torch.float32),
                self.recipe.sampling().guidance_scale,
            )
        else:
            task = DenoisingTask(*parts)
        return self._trainer(
            name, task, partial(write_sample, pipe, examples, self.folder / "samples", name, self.accelerator)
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
        cache, trained_vae = self.folder / "cache", pipe.vae if self.config.vae else None
        first = prepare(lambda: islice(self.clips(), _VAE_CLIPS), cache, grid, trained_vae, self.accelerator)
        if first.clips + first.rejected < _VAE_CLIPS:  # That was all of them, so fail before the base is trained.
            self._require(first)
        shots = first.training

        def stage(name: str, attribute: str, make_task: Callable[[], Task]) -> Iterator[Trainer]:
            if not self.is_finished(name):
                torch.manual_seed(self.config.seed)
                yield self._trainer(name, make_task())
                self.release()
            load_trained(getattr(pipe, attribute).requires_grad_(False), self._state(name), attribute)

        yield from stage("vae", "vae", lambda: AutoencoderTask(pipe.vae, shots))
        yield from stage("text", "text_encoder", lambda: TextEncoderTask(pipe.text_encoder, pipe.tokenizer, shots))
        latents: ShotIndex = prepare(self.clips, cache, grid, pipe.vae, self.accelerator).training
        stills = Examples(latents, STILL_PATTERNS)
        yield from stage("still", "unet", lambda: DenoisingTask(pipe.key_stage, stills, self.config.stage("still")))
        if self.accelerator.is_main_process:
            pipe.unet.register_to_config(sample_size=max(grid.size) // 8)
            still = StableDiffusionPipeline(
                **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
            )
            still.save_pretrained(self.folder / "base")
        self.accelerator.wait_for_everyone()

    def _require(self, data: Prepared) -> None:
        data.require({name: patterns[0].span for name, patterns in self.patterns.items()}, self.grid.fps)

    def _keep_tokenizer(self, tokenizer: CLIPTokenizer) -> CLIPTokenizer:
        """The first one that this run made: learning merges breaks ties differently each time."""
        folder = self.folder / "tokenizer"
        if self.accelerator.is_main_process and not folder.exists():
            tokenizer.save_pretrained(draft := folder.with_suffix(".draft"))
            draft.rename(folder)
        self.accelerator.wait_for_everyone()
        return type(tokenizer).from_pretrained(folder)

    def _trainer(self, name: str, task: Task, sample: Callable[[int], None] | None = None) -> Trainer:
        return Trainer(task, self.config.stage(name), self.config, self.accelerator, self._state(name), sample)

    def _state(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def release(self) -> None:
        self.accelerator.free_memory()
        gc.collect()
