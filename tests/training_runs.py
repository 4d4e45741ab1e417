"""Short runs of `gridvid train` on miniatures."""

import torch
from safetensors.torch import load_file

QUICK = ["--steps", 2, "--batch-size", 2, "--fps", 12, "--mixed-precision", "no"]
QUICK += [
    part
    for s in ("calibration_gaps=0", "card_samples=0", "presets.default.num_inference_steps=2")
    for part in ("--set", s)
]
SMALL = ["--width", 32, "--height", 32]


def weights(folder, name="unet"):
    return load_file(f"{folder}/{name}/diffusion_pytorch_model.safetensors")


def changed(one, other):
    return {name for name in other if one[name].shape != other[name].shape or not torch.equal(one[name], other[name])}
