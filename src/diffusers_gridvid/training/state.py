"""A stage's progress, in one safetensors file that is replaced whole."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from ..media.files import replacing
from .history import UNRECORDED, Lesson
from .plot import Curves

STATE_FORMAT = 2
_CHANNELS_LAST = "@channels_last"
Tensors = dict[str, torch.Tensor]


@dataclass
class State:
    """All that a stage needs to go on. Batches and noise follow from the seed and the step, so need no state."""

    step: int
    weights: Tensors
    average: Tensors
    optimizer: Tensors
    scaler: dict[str, Any] = field(default_factory=dict)
    history: list[Lesson] = field(default_factory=list)
    curves: Curves = field(default_factory=dict)

    def save(self, path: Path) -> None:
        parts = {"weights": self.weights, "average": self.average, "optimizer": self.optimizer}
        tensors = {}
        for key, tensor in ((f"{part}/{name}", t.detach()) for part in parts for name, t in parts[part].items()):
            # As it lies in memory. Making every convolution contiguous would take gigabytes.
            turned = not tensor.is_contiguous() and tensor.ndim == 4
            tensors[key + _CHANNELS_LAST * turned] = (tensor.movedim(1, -1) if turned else tensor).contiguous()
        listed = {name: json.dumps(getattr(self, name)) for name in ("scaler", "history", "curves")}
        facts = {"format": str(STATE_FORMAT), "step": str(self.step), **listed}
        with replacing(path) as draft:
            save_file(tensors, draft, facts)

    @classmethod
    def load(cls, path: Path, parts: tuple[str, ...] = ("weights", "average", "optimizer")) -> State:
        """Reads `parts` and leaves the others empty."""
        with safe_open(path, "pt") as file:
            facts = file.metadata()
            if int(facts["format"]) > STATE_FORMAT:
                raise ValueError(f"{path} was written by a newer diffusers-gridvid. Upgrade to resume it.")
            state = cls(int(facts["step"]), {}, {}, {}, json.loads(facts["scaler"]))
            if facts["format"] == "1":
                state.history = [UNRECORDED._replace(last_step=state.step)]
            else:
                state.history = [Lesson(*lesson) for lesson in json.loads(facts["history"])]
                state.curves = json.loads(facts["curves"])
            for key in file.keys():  # noqa: SIM118 (not a dict)
                part, name = key.split("/", 1)
                if part in parts:
                    tensor, plain = file.get_tensor(key), name.removesuffix(_CHANNELS_LAST)
                    getattr(state, part)[plain] = tensor if plain == name else tensor.movedim(-1, 1)
        return state


def saved_step(path: Path) -> int:
    return State.load(path, ()).step if path.exists() else 0


def saved_history(path: Path) -> list[Lesson]:
    return State.load(path, ()).history if path.exists() else []


def trained_weights(path: Path) -> Tensors:
    """The averaged weights if the stage kept an average, else the last ones."""
    return State.load(path, ("average",)).average or State.load(path, ("weights",)).weights
