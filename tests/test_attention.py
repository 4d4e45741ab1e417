import pytest
import torch
from diffusers.models.attention_processor import Attention
from miniatures import seeded

from diffusers_gridvid.attention import TiledAttention


@pytest.mark.parametrize(("tokens", "attended"), [(300, None), (1100, None), (300, 600), (16, None)])
@torch.no_grad()
def test_tiled_attention_is_as_near_to_float32_as_torchs_own(tokens, attended):
    torch.manual_seed(0)
    layer = Attention(40, heads=7, dim_head=8)
    inputs = [3 * torch.randn(2, count, 40, generator=seeded(count)) for count in (tokens, attended) if count]
    exact = layer(*inputs)
    inputs = [part.bfloat16() for part in inputs]
    fused = layer.bfloat16()(*inputs)
    layer.set_processor(TiledAttention())
    assert (layer(*inputs) - exact).norm() < 1.5 * (fused - exact).norm()
