"""The training loop that every stage shares."""

import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from ..media.files import replacing
from .config import Budget, TrainConfig
from .history import UNRECORDED, Lesson, extend
from .muon import MuonAdamW
from .plot import Curves, plot_losses
from .state import State

Batch = dict[str, Any]
_WARMUP_STEPS = 100
_LOG_EVERY = 20
_MOST_WORKERS = 8


class Task(torch.nn.Module):
    """What a stage learns: `draw` makes a batch on the CPU, and calling the task gives its loss."""

    def draw(self, size: int, rng: random.Random, progress: float) -> Batch:
        """All randomness comes from `rng`. `progress` runs from 0 to 1 over the stage."""
        raise NotImplementedError

    def draw_held_back(self) -> list[Batch]:
        """The same batches at every call, noise and all, from data that `draw` never uses. There may be none."""
        return []


def learning_rate(stage: Budget, decay_share: float, step: int) -> float:
    """Warm up, hold, and fall linearly."""
    warmup = (step + 1) / min(_WARMUP_STEPS, math.ceil(stage.steps / 10))
    decay = (1 - step / stage.steps) / decay_share if decay_share else 1
    return stage.learning_rate * min(warmup, decay, 1)


class Trainer:
    """Trains the weights of `task` that require gradients, resuming from the state at `path` if there is one.

    `lesson` says what data the task draws from. `sample` and `after_save` are called with the step.
    """

    def __init__(
        self,
        task: Task,
        stage: Budget,
        config: TrainConfig,
        accelerator: Accelerator,
        path: Path,
        sample: Callable[[int], None] | None = None,
        lesson: Lesson = UNRECORDED,
        after_save: Callable[[int], None] | None = None,
    ) -> None:
        self.task, self.stage, self.config, self.accelerator = task, stage, config, accelerator
        self.path, self.sample, self.lesson, self.after_save = path, sample, lesson, after_save
        self.history: list[Lesson] = []
        self.curves: Curves = {}
        torch.backends.cudnn.benchmark = True  # Every step has the same shapes.
        task.to(accelerator.device).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.weights = {name: weight for name, weight in task.named_parameters() if weight.requires_grad}
        self.average = {name: w.detach().clone() for name, w in self.weights.items()} if config.ema_decay else {}
        if config.optimizer == "muon":
            dtype = torch.bfloat16 if accelerator.mixed_precision == "bf16" else torch.float32
            optimizer: torch.optim.Optimizer = MuonAdamW(self.weights.items(), stage.learning_rate, dtype)
        else:
            optimizer = torch.optim.AdamW(self.weights.values(), stage.learning_rate, fused=True)
        self.model, self.optimizer = accelerator.prepare(task, optimizer)
        share = math.ceil(stage.batch_size / accelerator.num_processes)
        self.passes = math.ceil(share / (config.micro_batch_size or share))
        self.pass_size = math.ceil(share / self.passes)
        if config.compile:
            # A CUDA graph writes its gradients to the same memory every time, so they cannot add up over passes.
            graphs = accelerator.device.type == "cuda" and self.passes * accelerator.num_processes == 1
            for network in task.children():
                network.compile(dynamic=False, mode="reduce-overhead" if graphs else None)
        self.step = 0
        if path.exists():
            self._restore(State.load(path))

    def run(self) -> None:
        """Train to the end of the stage."""
        name, main = self.path.stem, self.accelerator.is_main_process
        if main and not self.step:
            self._measure_held_back()
        losses, waited, began = [], 0.0, time.perf_counter()
        with tqdm(desc=name, total=self.stage.steps, initial=self.step, disable=not main, mininterval=1) as bar:
            ready = began
            for batches in self._load():
                waited += time.perf_counter() - ready
                losses.append(self.advance(batches))
                bar.update()
                last = self.step == self.stage.steps
                saves = last or self.step % self.config.save_every == 0
                if saves or self.step % _LOG_EVERY == 0:
                    loss, elapsed = sum(losses) / len(losses), time.perf_counter() - began
                    self.curves.setdefault("training", []).append((self.step, loss))
                    figures = {"loss": loss, "seconds_a_step": elapsed / len(losses), "loader_wait": waited / elapsed}
                    self.accelerator.log({f"{name}/{key}": value for key, value in figures.items()}, self.step)
                    if main and saves:
                        self._save()
                    bar.set_postfix({label: f"{curve[-1][1]:.4f}" for label, curve in self.curves.items()}, False)
                    losses, waited, began = [], 0.0, time.perf_counter()
                if main and self.sample and self.config.sample_every and self.step % self.config.sample_every == 0:
                    with self._uncompiled():
                        self.sample(self.step)
                ready = time.perf_counter()
        self.accelerator.wait_for_everyone()

    def draw(self, step: int) -> list[Batch]:
        """This process's batches for `step`, one a pass."""
        rng = random.Random(f"{self.config.seed} {self.path.stem} {step} {self.accelerator.process_index}")
        return [self.task.draw(self.pass_size, rng, step / self.stage.steps) for _ in range(self.passes)]

    def advance(self, batches: list[Batch]) -> float:
        """One optimiser step. Returns its loss."""
        accelerator = self.accelerator
        total = torch.zeros((), device=accelerator.device)
        for batch in batches:
            with nullcontext() if batch is batches[-1] else accelerator.no_sync(self.model):
                loss = self.model(**send_to_device(batch, accelerator.device, non_blocking=True)) / len(batches)
                accelerator.backward(loss)
            total += loss.detach()
        norm = accelerator.clip_grad_norm_(self.weights.values(), 1.0)
        mean = accelerator.reduce(total, "mean").item()
        # With fp16, overflowing gradients are routine: the scaler skips the step and tries a smaller scale.
        if not math.isfinite(mean) or (accelerator.scaler is None and not norm.isfinite()):
            raise FloatingPointError(
                f"The {self.path.stem} loss or its gradient is not finite at step {self.step + 1}. The last save is "
                "untouched: lower the learning rate, or set mixed_precision to bf16 or no, and run again."
            )
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.stage, self.config.decay_share, self.step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step += 1
        decay = min(self.config.ema_decay, self.step / (self.step + 30))  # Forget the starting weights quickly.
        if self.average:
            with torch.no_grad():
                torch._foreach_lerp_(list(self.average.values()), list(self.weights.values()), 1 - decay)
        return mean

    def _save(self) -> None:
        self._measure_held_back()
        self.history = extend(self.history, self.lesson, self.step)
        self._state().save(self.path)
        with replacing(self.path.with_name(f"{self.path.stem}-loss.png")) as draft:
            plot_losses(self.path.stem, self.curves).save(draft)
        if self.after_save:
            self.after_save(self.step)

    @torch.no_grad()
    def _measure_held_back(self) -> None:
        batches = send_to_device(self.task.draw_held_back(), self.accelerator.device)
        with self._uncompiled():
            losses = [self.task(**batch) for batch in batches]
        if losses and math.isfinite(loss := torch.stack(losses).mean().item()):
            self.curves.setdefault("held back", []).append((self.step, loss))
            self.accelerator.log({f"{self.path.stem}/held_back_loss": loss}, self.step)

    def _uncompiled(self) -> AbstractContextManager[None]:
        """For passes that are too rare to repay a compilation for their own shapes."""
        return torch.compiler.set_stance("force_eager") if self.config.compile else nullcontext()

    def _load(self) -> Iterator[list[Batch]]:
        """Each remaining step's batches."""
        steps = range(self.step, self.stage.steps)
        if self.accelerator.device.type != "cuda" or sys.platform != "linux":
            return map(self.draw, steps)
        # Forked workers keep a GPU fed, and share the task's index of shots without pickling it.
        workers = min(_MOST_WORKERS, max(len(os.sched_getaffinity(0)) // self.accelerator.num_processes - 1, 1))
        options = {"num_workers": workers, "multiprocessing_context": "fork", "pin_memory": True}
        return iter(DataLoader(steps, batch_size=None, collate_fn=self.draw, **options))  # type: ignore[arg-type]

    def _state(self) -> State:
        slots = self.optimizer.state_dict()["state"]
        flat = {f"{index}.{key}": value for index, slot in slots.items() for key, value in slot.items()}
        scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
        return State(self.step, dict(self.weights), self.average, flat, scaler, self.history, self.curves)

    @torch.no_grad()
    def _restore(self, state: State) -> None:
        self.step, self.history, self.curves = state.step, state.history, state.curves
        for name, weight in self.weights.items():
            weight.copy_(state.weights[name])
        for name, average in self.average.items():
            average.copy_((state.average or state.weights)[name])
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        slots: dict[int, dict[str, torch.Tensor]] = {}
        for name, value in state.optimizer.items():
            index, key = name.split(".")
            # Fused AdamW walks memory in order, so its moments must be laid out as their weight is.
            laid_out = torch.empty_like(weights[int(index)]).copy_(value) if value.ndim else value
            slots.setdefault(int(index), {})[key] = laid_out
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": slots})
        if self.accelerator.scaler and state.scaler:
            self.accelerator.scaler.load_state_dict(state.scaler)
