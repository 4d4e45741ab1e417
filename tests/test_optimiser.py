"""The optimiser and the average of weights, against values worked out another way."""

import copy
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator

from diffusers_gridvid.training.config import build_config
from diffusers_gridvid.training.muon import MuonAdamW, orthogonalise
from diffusers_gridvid.training.trainer import Task, Trainer


@pytest.mark.parametrize("shape", [(3, 16, 48), (2, 40, 16)])
def test_orthogonalising_keeps_the_directions_and_evens_out_their_sizes(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 3, shape[0]).view(
        -1, 1, 1
    )
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalise(matrices) @ right.mT
    sizes = inner.diagonal(dim1=1, dim2=2)
    assert sizes.min() > 0.65 and sizes.max() < 1.25
    assert torch.allclose(inner, torch.diag_embed(sizes), atol=1e-3)


def test_muon_steps_a_convolution_as_torch_steps_the_same_matrix():
    torch.manual_seed(0)
    convs = [torch.nn.Parameter(torch.randn(16, 20, 3, 3)) for _ in range(2)]
    matrices = [torch.nn.Parameter(conv.detach().flatten(1).clone()) for conv in convs]
    start = matrices[1].detach().clone()
    ours = MuonAdamW(zip("ab", convs, strict=True), 0.01, torch.float32)
    theirs = torch.optim.Muon(matrices, 0.01, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for conv, matrix in zip(convs, matrices, strict=True):
            conv.grad = torch.randn_like(conv)
            matrix.grad = conv.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (convs[1].flatten(1) - matrices[1]).norm() < 0.05 * (matrices[1] - start).norm()


def test_muon_skips_a_step_that_overflowed_in_fp16():
    layer = torch.nn.Linear(16, 16)
    before = copy.deepcopy(layer.state_dict())
    optimizer, scaler = MuonAdamW(layer.named_parameters(), 0.01, torch.float32), torch.amp.GradScaler("cpu")
    scaler.scale(layer(torch.full((1, 16), 1e38)).sum()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert all(torch.equal(before[name], weight) for name, weight in layer.state_dict().items())


def test_the_average_follows_the_weights_at_its_decay(tmp_path):
    class Slide(Task):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def forward(self):
            return self.weight.sum()

    config = build_config(["fast"], {"base": "scratch", "ema_decay": 0.1})
    budget = SimpleNamespace(steps=10, batch_size=1, learning_rate=0.5)
    trainer = Trainer(Slide(), budget, config, Accelerator(cpu=True), tmp_path / "slide.safetensors")
    expected = 0.0
    for step in range(1, 7):
        trainer.advance([{}])
        decay = min(0.1, step / (step + 30))
        expected = decay * expected + (1 - decay) * trainer.weights["weight"].item()
    assert trainer.average["weight"].item() == pytest.approx(expected)
    assert trainer.weights["weight"].item() < expected - 0.01
