"""Trains a small InstructPix2Pix editor on sprite pairs, and checks that it changes the scene and keeps the motion.

It also compares the flicker with that of editing each frame alone, with fresh noise.

python benchmarks/small_editor.py FOLDER
"""

import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from accelerate import Accelerator
from common import MIXED_PRECISION, report, seeded
from diffusers import StableDiffusionInstructPix2PixPipeline

from diffusers_gridvid import load_pipeline, write_video
from diffusers_gridvid.drawers.edit import pack_images
from diffusers_gridvid.engine.frames import stack_frames, to_signal
from diffusers_gridvid.evaluation.pixels import flicker
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.grid.layout import Layout
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.sprites.judge import SpriteJudge
from diffusers_gridvid.sprites.takes import is_held_out, opening_take, sprite_takes
from diffusers_gridvid.sprites.vocabulary import MOTIONS, SCENES
from diffusers_gridvid.sprites.world import SpriteWorld
from diffusers_gridvid.training.config import Budget, build_config
from diffusers_gridvid.training.networks import load_trained
from diffusers_gridvid.training.trainer import Task, Trainer

FOLDER, WORLD = Path(sys.argv[1]), SpriteWorld.from_emoji()
INSTRUCTIONS = {"night": "make it night", "snow": "make it snow"}
TRIPLES = [triple for triple in product(WORLD.tiles, MOTIONS, SCENES) if not is_held_out(*triple)]


class EditorTask(Task):
    """One step from pure noise, on grids like those that `pipe.edit` packs."""

    def __init__(self, pipe):
        super().__init__()
        self.unet, self.codec, self.embed = pipe.interpolation_unet, pipe.make_codec(), pipe.embed

    def draw(self, size, rng, progress):
        grids, scenes = [], rng.choices(list(INSTRUCTIONS), k=size)
        for scene in scenes:
            take, start = opening_take(*rng.choice(TRIPLES), rng), rng.choice((9, 9, 36, 63))
            for shown in (take, replace(take, scene=scene)):
                cells = stack_frames(WORLD.render(shown, frame) for frame in (0, start, start + 9, start + 18))
                grids.append(self.codec.layout.pack(list(to_signal(cells))))
        noise = torch.randn(size, *self.codec.grid_shape, generator=seeded(rng.getrandbits(63)))
        return {"grids": torch.stack(grids), "noise": noise, "texts": [INSTRUCTIONS[scene] for scene in scenes]}

    def forward(self, grids, noise, texts):
        with torch.no_grad():
            latents, states = self.codec.encode(grids), self.embed(texts).states
        velocity = self.unet(torch.cat([noise, latents[::2]], dim=1), 999, states).sample
        return (velocity.float() + latents[1::2]).square().mean()


def train_editor():
    """From the interpolation UNet, which already copies a grid, less its previous grid and its role labels."""
    pipe = load_pipeline(dtype=torch.float32)
    pipe.register_to_config(grid_config={**pipe.config["grid_config"], "domain": None})  # Instructions as written.
    unet = pipe.interpolation_unet
    unet.conv_in.weight.data = unet.conv_in.weight.data[:, :8].clone()
    unet.time_embedding.linear_2.bias.data += unet.class_embedding.weight.data[1]
    unet.class_embedding = None
    unet.register_to_config(in_channels=8, num_class_embeds=None, sample_size=pipe.make_codec().grid_shape[1])
    accelerator = Accelerator(mixed_precision=MIXED_PRECISION)
    config, state = build_config(["fast", "small"], {"base": "starter", "ema_decay": 0}), FOLDER / "editor.safetensors"
    Trainer(EditorTask(pipe), Budget(steps=500, batch_size=6, learning_rate=2e-3), config, accelerator, state).run()
    load_trained(unet, state, "unet")
    parts = pipe.vae, pipe.text_encoder, pipe.tokenizer, unet, pipe.interpolation_scheduler, None, None
    editor = StableDiffusionInstructPix2PixPipeline(*parts, requires_safety_checker=False)
    editor.save_pretrained(FOLDER / "editor")
    editor.set_progress_bar_config(disable=True)
    return editor


editor, pipe, judge, rows, right = train_editor(), load_pipeline(), SpriteJudge(WORLD), [], []
pipe.set_progress_bar_config(disable=True)
flickers, noise = [], seeded()
for take in [take for take in sprite_takes(WORLD.tiles, 60) if take.scene != "night"][:12]:
    source = [WORLD.render(take, frame) for frame in range(37)]
    options = {
        "editor": editor,
        "editor_kwargs": {"num_inference_steps": 1, "guidance_scale": 1},
        "generator": seeded(),
    }
    edited = pipe.edit(source, "make it night", **options).frames[0]
    verdict = judge(edited)
    right.append(
        (
            verdict.scene == judge(edited[-10:]).scene == "night",
            verdict.motion == take.motion,
            verdict.subject == take.subject,
        )
    )
    if len(right) <= 3:
        # As grids, which are all that this editor knows, each of one frame four times over.
        grids = (pack_images([frame], Layout(2, *frame.size)) for frame in source[:19])
        drawn = (editor("make it night", grid, generator=noise, **options["editor_kwargs"]).images[0] for grid in grids)
        alone = [grid.crop((0, 0, *source[0].size)) for grid in drawn]
        flickers.append([flicker(as_video(frames[:19])) for frames in (source, edited, alone)])
        rows += [(take.caption(), source[::4]), ("make it night", edited[::4])]
        write_video(edited, FOLDER / f"edited-{len(right)}.mp4", overwrite=True)
contact_sheet(rows).save(FOLDER / "edits.png")
scene, motion, subject = (fmean(column) for column in zip(*right, strict=True))
report(
    "make it night",
    videos=len(right),
    scene_changed=scene,
    motion_kept=motion,
    subject_kept=subject,
    scene_and_motion=fmean(a and b for a, b, _ in right),
)
report("flicker", **dict(zip(("source", "ours", "each_alone"), map(fmean, zip(*flickers, strict=True)), strict=True)))
