"""Renders the docs' pictures and the starter's card from the shipped weights: python tools/make_samples.py [EDITOR]

EDITOR is the editor that benchmarks/small_editor.py trains. Without it, the editing sample stays as it is.
"""

import sys
from pathlib import Path

import torch
from PIL import Image, ImageDraw

from diffusers_gridvid import STARTER, load_pipeline, write_video
from diffusers_gridvid.hub.cards import write_card
from diffusers_gridvid.hub.facts import Facts

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "docs" / "samples"
pipe, facts = load_pipeline(), Facts.load(Path(STARTER))


def draw(prompt, count=28, **options):
    return pipe(prompt, count, generator=torch.Generator().manual_seed(0), **options).frames


def tile(frames, columns):
    sheet = Image.new("RGB", (128 * columns, 128 * -(-len(frames) // columns)))
    for index, frame in enumerate(frames):
        sheet.paste(frame, (index % columns * 128, index // columns * 128))
    return sheet


def method_picture(frames):
    grids = {
        "key grid": (0, 9, 18, 27),
        "coarse window": (0, 3, 6, 9),
        "fine window": (0, 1, 2, 3),
        "next fine window": (3, 4, 5, 6),
    }
    picture = Image.new("RGB", (4 * 276 - 20, 410), "white")
    pen = ImageDraw.Draw(picture)
    for column, (name, numbers) in enumerate(grids.items()):
        pen.text(
            (276 * column, 0), f"{column + 1}. {name}: frames {', '.join(map(str, numbers))}", "black", font_size=13
        )
        picture.paste(tile([frames[number] for number in numbers], 2), (276 * column, 20))
        for cell in (1, 2) if column else range(4):
            left, top = 276 * column + cell % 2 * 128, 20 + cell // 2 * 128
            pen.rectangle((left, top, left + 127, top + 127), outline="red", width=2)
    pen.text((0, 282), "Red cells are drawn, and the others given. Frames 0 to 9 of the video:", "black", font_size=13)
    picture.paste(tile(frames[:10], 10).resize((picture.width, 108), Image.Resampling.LANCZOS), (0, 302))
    return picture


(fox,), (penguin,) = draw(facts.prompts[0]), draw("a penguin moving down in the snow")
videos = {
    "starter": [tile(frames, 6) for frames in zip(*draw(facts.prompts), strict=True)],
    "text": fox,
    "image": draw("a penguin moving down in the snow", image=penguin[0])[0],
    "ends": draw("a penguin moving down in the snow", image=penguin[0], last_image=penguin[-1])[0],
    "continue": draw("a penguin moving down in the snow", 64, video=penguin)[0],
    "loop": draw("a fish moving left underwater", 54, loop=True)[0],
    "prompts": draw({0: "a bee moving right in a meadow", 36: "a frog bouncing at night"}, 64)[0],
    "slow": pipe.interpolate(fox[:19], 3).frames[0],
}
if sys.argv[1:]:
    source, settings = draw("a dog moving right in a meadow")[0], {"num_inference_steps": 1, "guidance_scale": 1}
    edited = pipe.edit(source, "make it night", editor=sys.argv[1], editor_kwargs=settings).frames[0]
    videos["edit"] = [tile(pair, 2) for pair in zip(source, edited, strict=True)]
for name, frames in videos.items():
    write_video(frames, SAMPLES / f"{name}.webp", overwrite=True)
tile(fox[:28:9], 2).save(SAMPLES / "key-grid.png")
method_picture(fox).save(SAMPLES / "method.png")
write_card(pipe, facts, ROOT / "model_cards" / "starter")
