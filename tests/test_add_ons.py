"""LoRAs and textual inversions as people download them: each has its effect, or is refused in a line."""

import copy

import numpy as np
import pytest
import torch
from miniatures import QUICK, grid_pipeline, seeded
from safetensors.torch import save_file

VALUES = "mid_block.attentions.0.transformer_blocks.0.attn1.to_v"
KEYS = "mid_block.attentions.0.transformer_blocks.0.attn2.to_out.0"
TEXT = "text_model.encoder.layers.0.self_attn.out_proj"


def lora(layer=f"unet.{VALUES}", seed=0, width=16, names=("lora_A", "lora_B")):
    generator = seeded(seed)
    down, up = torch.randn(2, width, generator=generator), torch.randn(width, 2, generator=generator)
    return {f"{layer}.{names[0]}.weight": down, f"{layer}.{names[1]}.weight": up}


def kohya(prefix, layer, **options):
    name = f"lora_{prefix}_{layer.replace('.', '_')}"
    return {**lora(name, names=("lora_down", "lora_up"), **options), f"{name}.alpha": torch.tensor(2.0)}


def draw(pipe, prompt="a cat", **options):
    return pipe(prompt, 4, generator=seeded(), output_type="latent", **options).frames


@pytest.mark.parametrize(("role", "part"), [("key", "unet"), ("coarse", "interpolation_unet")])
def test_loras_add_up_at_their_strengths_in_any_naming(role, part):
    pipe, merged = grid_pipeline(), grid_pipeline()
    files = [(lora(), VALUES, 0.7), (kohya("unet", VALUES, seed=1), VALUES, -0.5), (lora(KEYS, 2), KEYS, 1)]
    for weights, layer, strength in files:
        pipe.load_role_lora(role, weights, strength)
        down, up, *_ = weights.values()
        getattr(merged, part).get_submodule(layer).weight.data += strength * up @ down
    assert (draw(pipe) - draw(merged)).norm() < 0.01 * (draw(pipe) - draw(grid_pipeline())).norm()


def test_a_key_lora_reaches_the_turbo_unet():
    pipe = grid_pipeline(presets={**QUICK, "turbo": QUICK["default"]})
    pipe.register_modules(turbo_unet=copy.deepcopy(pipe.unet))
    before = draw(pipe, preset="turbo")
    pipe.load_role_lora("key", lora())
    assert not torch.allclose(before, draw(pipe, preset="turbo"))


def test_a_loras_scale_reaches_the_text_encoder(pipe):
    before = draw(pipe)
    pipe.load_role_lora("key", kohya("te", TEXT))
    assert not torch.allclose(before, draw(pipe), atol=1e-3)
    assert torch.allclose(before, draw(pipe, cross_attention_kwargs={"scale": 0}), atol=1e-3)


@pytest.mark.parametrize(
    "weights",
    [
        lora(width=320),
        kohya("te", TEXT, width=768),
        lora("down_blocks.0.motion_modules.0.attention_blocks.0.processor", names=("to_q_lora.down", "to_q_lora.up")),
        {"emb_params": torch.ones(2, 16)},
    ],
    ids=["wider", "wider text", "motion", "no lora"],
)
def test_a_foreign_lora_is_refused_and_leaves_no_trace(pipe, weights):
    before = draw(pipe)
    with pytest.raises(ValueError, match="another kind of model"):
        pipe.load_role_lora("key", weights)
    assert torch.equal(before, draw(pipe))


@pytest.mark.parametrize("xl", [False, True])
def test_civitai_embeddings_go_by_their_files_names(xl, tmp_path):
    pipe, names = grid_pipeline(xl=xl), ("clip_l", "clip_g") if xl else ("emb_params",)
    for seed, stem in enumerate(("MyToy", "other-style")):
        tensors = {name: torch.randn(2, 16, generator=seeded(seed + len(names))) for name in names}
        save_file(tensors, tmp_path / f"{stem}.safetensors")
        assert pipe.load_embedding(tmp_path / f"{stem}.safetensors") == stem.lower()
    for encoder in [pipe.text_encoder, *([pipe.text_encoder_2] if xl else [])]:
        seen = []
        encoder.get_input_embeddings().register_forward_hook(lambda _, args, out, seen=seen: seen.append(out[0, 1:3]))
        pipe.embed(["Other-Style"])
        assert torch.equal(seen[0], tensors[names[0]])
    save_file({"emb_params": torch.ones(2, 768)}, tmp_path / "wide.safetensors")
    with pytest.raises(ValueError, match="this family"):
        pipe.load_embedding(tmp_path / "wide.safetensors")


def test_the_command_takes_several_loras_with_strengths(gridvid, checkpoint, tmp_path):
    from diffusers_gridvid import read_video

    def frames(name, *arguments):
        gridvid("generate", "a cat", "--model", checkpoint, "--frames", 1, "--seed", 0, "-o", name, *arguments)
        return np.stack(list(read_video(name)))

    save_file(lora(), tmp_path / "a.safetensors")
    save_file(lora(seed=1), tmp_path / "b.safetensors")
    alone = frames("alone", "--lora", "a.safetensors")
    assert np.array_equal(alone, frames("muted", "--lora", "a.safetensors", "--lora", "key=b.safetensors:0"))
    assert not np.array_equal(alone, frames("both", "--lora", "b.safetensors:.7", "--lora", "a.safetensors"))
    arguments = "--model", checkpoint, "--lora", "coarse=a.safetensors", "--in-betweens", "warp"
    assert "would do nothing" in gridvid("generate", "a cat", *arguments, fails=True)
