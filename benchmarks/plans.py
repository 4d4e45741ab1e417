"""The quality of the starter's long videos, loops, given frames and seeds, judged from the pixels.

python benchmarks/plans.py [long] [endings] [seeds] [bounces] [wraps]
"""

import sys
from itertools import cycle
from statistics import fmean

import torch
from common import report, seeded

from diffusers_gridvid import load_pipeline
from diffusers_gridvid.engine.frames import format_pixels
from diffusers_gridvid.evaluation import pixels
from diffusers_gridvid.evaluation.scoring import as_video
from diffusers_gridvid.grid.steps import Step
from diffusers_gridvid.media.sheets import contact_sheet
from diffusers_gridvid.sprites.judge import SpriteJudge, is_steady, verdict
from diffusers_gridvid.sprites.takes import HEADINGS, Take, sprite_takes
from diffusers_gridvid.sprites.vocabulary import MOTIONS, SCENES
from diffusers_gridvid.sprites.world import SpriteWorld

PIPE, WORLD = load_pipeline(), SpriteWorld.from_emoji()
PIPE.set_progress_bar_config(disable=True)
JUDGE, TAKES = SpriteJudge(WORLD), list(sprite_takes(WORLD.tiles, 20))
PROMPTS = [take.caption() for take in TAKES]


def steps(frames):
    return as_video(frames).diff(dim=0).abs().mean((1, 2, 3))


def frames_right(videos):
    return fmean(
        JUDGE.sight(frame).subject == take.subject
        for video, take in zip(videos, TAKES, strict=True)
        for frame in video[::4]
    )


@torch.no_grad()
def long(count=1000, stretch=100):
    codec, kept = PIPE.make_codec(), []
    for number, cells in enumerate(PIPE.stream(PROMPTS, count, generator=seeded(), output_type="latent")):
        if not stretch <= number < count - stretch:
            kept.append(format_pixels(codec.decode(cells), "pil"))
    planner, borders = PIPE.recipe.make_planner(), set()
    for step in planner.video(None):
        if isinstance(step, Step) and step.role == "key" and step.known:
            borders.add(step.frames[step.known[-1]])
            if step.start > count:
                break
    across = torch.tensor([n in borders for n in (*range(stretch - 1), *range(count - stretch, count - 1))])
    videos = [(video[:stretch], video[stretch:]) for video in zip(*kept, strict=True)]
    changes = torch.stack([torch.cat([steps(first), steps(last)]) for first, last in videos])
    report(
        "long",
        subject_right_at_the_end=fmean(
            JUDGE(last[-28:]).subject == take.subject for (_, last), take in zip(videos, TAKES, strict=True)
        ),
        subject_right_in_the_last_frame=fmean(
            JUDGE.sight(last[-1]).subject == t.subject for (_, last), t in zip(videos, TAKES, strict=True)
        ),
        frames_right_early=frames_right(first for first, _ in videos),
        frames_right_late=frames_right(last for _, last in videos),
        backdrop_drift=max(pixels.colour_drift(as_video(first), as_video(last)) for first, last in videos),
        late_over_early_motion=(changes[:, stretch - 1 :].mean() / changes[:, : stretch - 1].mean()).item(),
        border_over_inner_step=(changes[:, across].mean() / changes[:, ~across].mean()).item(),
    )
    contact_sheet([(p, [first[0], *last[-100::9]]) for p, (first, last) in zip(PROMPTS, videos, strict=True)], 96).save(
        "long.png"
    )


def endings():
    rows = []
    for count in (28, 54):
        videos = PIPE(PROMPTS, count, loop=True, generator=seeded()).frames
        changes = torch.stack([steps([*video, video[0]]) for video in videos])
        seam, ending = (changes[:, -last:].mean() / changes.mean() for last in (1, 9))
        report(f"loop of {count}", seam_over_mean_step=seam.item(), last_nine_over_mean_step=ending.item())
        rows += [(f"loop: {p}", video[:: -(-count // 12)]) for p, video in zip(PROMPTS[:2], videos, strict=False)]
    first, last = ([WORLD.render(take, frame) for take in TAKES] for frame in (0, 27))
    for name, given in (("image", {"image": first}), ("both ends", {"image": first, "last_image": last})):
        videos = PIPE(PROMPTS, 28, **given, generator=seeded()).frames
        changes = torch.stack([steps(video) for video in videos])
        truth = torch.stack([steps([WORLD.render(take, frame) for frame in range(28)]) for take in TAKES])
        beside = [0, -1] if "last_image" in given else [0]
        right = fmean(JUDGE(video) == (t.subject, t.motion, t.scene) for video, t in zip(videos, TAKES, strict=True))
        ratios = {
            f"{kind}step_beside_given_over_mean": (c[:, beside].mean() / c.mean()).item()
            for kind, c in (("", changes), ("rendered_", truth))
        }
        report(name, all_right=right, **ratios)
        rows += [(f"{name}: {p}", video[::3]) for p, video in zip(PROMPTS[:2], videos, strict=False)]
    contact_sheet(rows).save("endings.png")


def seeds():
    """Two videos are plainly different if a key frame's subject is 12 pixels apart in place or size."""
    counts, rows = [], []
    for motion, subject, scene in zip(MOTIONS, WORLD.tiles, cycle(SCENES)):
        prompt, different = Take(subject, motion, scene).caption(), []
        grids = PIPE.key_grid(prompt, num_videos_per_prompt=12, generator=list(map(seeded, range(12)))).frames
        for keys in grids:
            path = torch.tensor([(seen.x, seen.y, seen.size) for seen in map(JUDGE.sight, keys)])
            if all((path - other).abs().max() >= 12 for other in different):
                different.append(path)
        counts.append(len(different))
        rows.append((prompt, [keys[0] for keys in grids]))
    report("seeds", different_of_twelve=counts)
    contact_sheet(rows).save("seeds.png")


def takes_of(motions):
    return [take for take in sprite_takes(WORLD.tiles, 200) if take.motion in motions][:20]


def bounces():
    """Between a given top and a given ground frame there must be a fall, a rebound and a fall."""
    takes = takes_of(["bouncing"])
    first, last = ([WORLD.render(take, frame) for take in takes] for frame in (0, 27))
    videos = PIPE([take.caption() for take in takes], image=first, last_image=last, generator=seeded()).frames
    watched = [JUDGE.watch(video) for video in videos]
    bounced = fmean(verdict(seen).motion == "bouncing" for seen in watched)
    report("bounces", motion_right=bounced, steady_path=fmean(map(is_steady, watched)))


def wraps(count=100):
    """Key frames in which the true subject lies across an edge, beside those in which it is whole."""
    takes, right = takes_of(HEADINGS), {"across": [], "whole": []}
    first = [WORLD.render(take, 0) for take in takes]
    videos = PIPE([take.caption() for take in takes], count, image=first, generator=seeded()).frames
    for take, video in zip(takes, videos, strict=True):
        for frame in range(9, count, 9):
            where = "whole" if take.is_whole(frame) else "across"
            right[where].append(JUDGE.sight(video[frame]).subject == take.subject)
    report("wraps", **{f"subject_right_when_{where}": fmean(each) for where, each in right.items()})
    rows = [(take.caption(), video[27::9]) for take, video in zip(takes, videos, strict=True)]
    contact_sheet(rows[:10]).save("wraps.png")


CASES = {"long": long, "endings": endings, "seeds": seeds, "bounces": bounces, "wraps": wraps}
for name in sys.argv[1:] or CASES:
    CASES[name]()
