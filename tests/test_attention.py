import pytest
import torch
from diffusers.models.attention_processor import Attention
from diffusers.models.unets.unet_2d_blocks import UpDecoderBlock2D
from miniatures import seeded

from diffusers_gridvid.attention import TiledAttention
from diffusers_gridvid.engine.upsampling import folded_upsampling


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


def test_folded_upsampling_equals_diffusers_own():
    decoder, picture = torch.nn.Sequential(UpDecoderBlock2D(256, 256)), torch.randn(2, 256, 3, 5)
    layer, expected = decoder[0].upsamplers[0], decoder(picture)
    with folded_upsampling(decoder):
        assert "forward" in vars(layer) and torch.allclose(decoder(picture), expected, atol=1e-4)
    assert "forward" not in vars(layer)
