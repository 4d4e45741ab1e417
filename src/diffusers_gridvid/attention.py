"""Self-attention for CPUs that have bfloat16 but no AMX, where it is over twice as fast as torch's fused kernel.

A grid has four frames' tokens, so with that kernel self-attention is half of an SD UNet's time.
"""

from itertools import product

import torch
from diffusers.models.attention_processor import Attention, AttnProcessor2_0

_TILE_SCORES = 1 << 20  # Few enough to stay in the cache.
_FEWEST_TOKENS = 256


@torch.compiler.disable
def _attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Each is `(heads, tokens, width)`, and `query` is already scaled."""
    rows = max(_TILE_SCORES // key.shape[1], 1)
    group = max(rows // query.shape[1], 1)
    output, key = torch.empty_like(query), key.mT.contiguous()
    for head, row in product(range(0, len(query), group), range(0, query.shape[1], rows)):
        heads, tokens = slice(head, head + group), slice(row, row + rows)
        output[heads, tokens] = (query[heads, tokens] @ key[heads]).softmax(-1) @ value[heads]
    return output


class TiledAttention(AttnProcessor2_0):
    """Leaves every case but a long bfloat16 sequence on a CPU to its parent."""

    def __call__(  # type: ignore[override]
        self,
        attn: Attention,
        hidden_states: torch.Tensor,
        encoder_hidden_states: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        states = hidden_states
        gains = states.is_cpu and states.dtype == torch.bfloat16 and states.shape[1] >= _FEWEST_TOKENS
        if not gains or attention_mask is not None or attn.upcast_attention:
            return super().__call__(attn, states, encoder_hidden_states, attention_mask)
        context = states if encoder_hidden_states is None else encoder_hidden_states
        parts = attn.to_q(states) * attn.scale, attn.to_k(context), attn.to_v(context)
        output = _attend(*(attn.head_to_batch_dim(part).contiguous() for part in parts))
        return attn.to_out[0](attn.batch_to_head_dim(output))


def tile_attention(unet: torch.nn.Module) -> None:
    """Use `TiledAttention` in `unet`, if this CPU gains by it."""
    if torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported():
        for name, layer in unet.named_modules():
            if name.endswith(".attn1") and isinstance(layer, Attention):
                layer.set_processor(TiledAttention())
