"""Muon (Jordan et al., 2024), which trains small models from scratch several times faster than AdamW alone."""

from collections import defaultdict
from collections.abc import Iterable

import torch

_MOMENTUM = 0.95


def orthogonalise(matrices: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps, with the paper's coefficients, push every singular value of a batch towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class MuonAdamW(torch.optim.AdamW):
    """Muon for hidden weights and AdamW for the rest. `torch.optim.Muon` takes no convolutions."""

    def __init__(self, named: Iterable[tuple[str, torch.nn.Parameter]], lr: float, dtype: torch.dtype) -> None:
        hidden: list[torch.nn.Parameter] = []
        rest: list[torch.nn.Parameter] = []
        for name, weight in named:
            is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= 16 and "_embedding.weight" not in name
            (hidden if is_hidden else rest).append(weight)
        groups = [{"params": hidden, "weight_decay": 0.02}, {"params": rest, "weight_decay": 0.0}]
        super().__init__(groups, lr=lr, betas=(0.9, 0.99), fused=True)
        self.dtype = dtype
        # Fused AdamW tells fp16's scaler that it will skip an overflowed step itself. Muon's half would not.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, by_shape = self.param_groups[0], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for weights in by_shape.values():  # Together, since a GPU spends longer starting small products than on them.
            self._muon_step(weights, group["lr"], group["weight_decay"])
        super().step()

    def _muon_step(self, weights: list[torch.Tensor], lr: float, decay: float) -> None:
        gradients = []
        for weight in weights:
            if not self.state[weight]:  # AdamW's loader needs `step`.
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            assert weight.grad is not None
            gradients.append(weight.grad)
            weight.grad = None  # So that AdamW skips it.
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov's look-ahead.
        # Channels last, as the weights lie in memory.
        stacked = torch.stack([gradient.movedim(1, -1) for gradient in gradients]).to(self.dtype)
        flat = orthogonalise(stacked.flatten(2))
        updates = flat.reshape(stacked.shape).to(weights[0].dtype).movedim(-1, 2)
        rate = lr * 0.2 * max(flat.shape[1:]) ** 0.5  # As large as an AdamW step, so that one rate serves.
        torch._foreach_mul_(weights, 1 - lr * decay)
        torch._foreach_sub_(weights, list(updates), alpha=rate)
