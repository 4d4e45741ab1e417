"""The warp network: it draws any moment between two frames by moving their pixels there."""

from copy import deepcopy
from itertools import zip_longest
from typing import NamedTuple, Self

import torch
from diffusers import ConfigMixin, ModelMixin
from diffusers.configuration_utils import register_to_config
from torch import nn
from torch.nn import functional

from .warp_layers import (
    FeatureEncoder,
    HalfSizeConvs,
    Match,
    Matcher,
    OverlayFinder,
    Refiner,
    ResidualConvs,
    ways_to_ends,
)
from .warp_motion import pixel_centres, pixel_size, pull, push, resize_to, sample_at

WARP_FORMAT = 1
MOST_PIXELS = 8192 * 4320
_FEATURE_STRIDE = 8
_PASSED_ON = 10  # Channels from one refiner to the next.
_COARSEST_SIDE = 8  # In features. The pyramid stops below it.
_FEWEST_LEVELS = 3  # The matcher learns to take at least this many turns.


class FramePair(NamedTuple):
    """All that is known of two frames before a time is chosen. Each batch holds the first frames, then the last."""

    frames: torch.Tensor
    """At their own size, padded to a multiple of 8."""
    size: tuple[int, int]
    """The height and width before padding."""
    views: list[torch.Tensor]
    """The frames at 1/4, 1/2 and all of the working size, at which the network looks at them."""
    features: torch.Tensor
    matches: list[Match]
    """From the coarsest level to the finest."""


class WarpModel(ModelMixin, ConfigMixin):
    """Frames are float32 `(B, 3, H, W)` from -1 to 1, of any size. A time runs from 0 at the first to 1 at the last.

    `match` finds the motion between two frames, once. `draw` carries that motion to a time, refines it there at 1/8,
    1/4 and 1/2 size, moves both frames along it and blends them. Frames of more than `working_pixels` are looked at
    smaller, but their own pixels are moved, so they lose no detail. With `finds_overlays`, it also leaves in place
    the captions and logos that are too thin to have a motion of their own.
    """

    @register_to_config
    def __init__(
        self,
        feature_width: int = 48,
        matcher_width: int = 96,
        refiner_widths: tuple[int, int, int] = (32, 48, 96),
        context_width: int = 128,
        working_pixels: int = 768 * 432,
        finds_overlays: bool = False,
        format: int = WARP_FORMAT,
    ) -> None:
        super().__init__()
        if format > WARP_FORMAT:
            raise ValueError("This warp network was saved by a newer diffusers-gridvid. Upgrade to load it.")
        self.encoder = FeatureEncoder(feature_width)
        self.matcher = Matcher(feature_width, matcher_width)
        half, quarter, eighth = refiner_widths
        body = [ResidualConvs(eighth), HalfSizeConvs(eighth, context_width), ResidualConvs(eighth)]
        self.overlays = OverlayFinder(half) if finds_overlays else None
        last_context = _PASSED_ON + OverlayFinder.CLUES * finds_overlays
        self.refiners = nn.ModuleList(
            [
                Refiner(2 * feature_width + 6, eighth, body),
                Refiner(_PASSED_ON, quarter, [ResidualConvs(quarter), ResidualConvs(quarter, dilation=2)]),
                Refiner(last_context, half, [ResidualConvs(half), ResidualConvs(half)]),
            ]
        )
        self.bridges = nn.ModuleList(nn.Conv2d(width, _PASSED_ON, 1) for width in (eighth, quarter))
        self.to(memory_format=torch.channels_last)

    def forward(self, first: torch.Tensor, last: torch.Tensor, time: float | torch.Tensor) -> torch.Tensor:
        """The frame at `time`. For several times between the same frames, `match` once and `draw` each."""
        return self.draw(self.match(first, last), time)

    def copy_to(self, device: torch.device, dtype: torch.dtype) -> Self:
        """A copy to draw with. This one keeps its precision, for saving."""
        return nn.Module.to(deepcopy(self), device, dtype)

    def match(self, first: torch.Tensor, last: torch.Tensor) -> FramePair:
        if first.shape != last.shape:
            raise ValueError(f"Both frames must have one shape, not {tuple(first.shape)} and {tuple(last.shape)}.")
        height, width = first.shape[2:]
        if height * width > MOST_PIXELS:
            raise ValueError(f"Frames of {width}x{height} are too large to warp. The limit is 8K: 8192x4320.")
        frames = torch.cat([first, last]).to(self.device, torch.float32, memory_format=torch.contiguous_format)
        if any(padding := (0, -width % _FEATURE_STRIDE, 0, -height % _FEATURE_STRIDE)):
            frames = functional.pad(frames, padding, "replicate")
        scale = min((self.config.working_pixels / frames[0, 0].numel()) ** 0.5, 1)
        working = level = _shrink_frames(frames, scale)
        pyramid = [self.encoder(working)]
        while min(pyramid[-1].shape[2:]) >= _COARSEST_SIDE or len(pyramid) < _FEWEST_LEVELS:
            level = _shrink_frames(level, 0.5)
            pyramid.append(self.encoder(level))
        matches: list[Match] = []
        for level_features in reversed(pyramid):
            matches.append(self.matcher(level_features, matches[-1] if matches else None))
        views = [working]
        for _ in self.bridges:
            views.insert(0, resize_to(views[0], tuple(side // 2 for side in views[0].shape[2:]), antialias=True))
        return FramePair(frames, (height, width), views, pyramid[0], matches)

    def draw(self, pair: FramePair, time: float | torch.Tensor, fields: torch.Tensor | None = None) -> torch.Tensor:
        """`fields` are those of `fields_at`, for a caller who has them already or has changed them."""
        first, last = pair.frames.chunk(2)
        drawn = first
        if not torch.equal(first, last):  # A still scene comes back exactly.
            fields = self.fields_at(pair, time) if fields is None else fields
            drawn = blend_frames(pair.frames, fields, self._per_frame(time)).clamp_(-1, 1)
        return drawn[..., : pair.size[0], : pair.size[1]]

    def fields_at(self, pair: FramePair, time: float | torch.Tensor) -> torch.Tensor:
        """The finest of `refine`'s fields."""
        return self.refine(pair, self._per_frame(time))[-1]

    def motion(
        self, first: torch.Tensor, last: torch.Tensor, time: float | torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For each pixel at `time`, the way to its place in `first` and in `last`, as `pull` takes them."""
        pair, time = self.match(first, last), self._per_frame(time)
        (height, width), padded = pair.size, pair.frames.shape[2:]
        ways = resize_to(ways_to_ends(self.fields_at(pair, time), time), padded)[..., :height, :width]
        to_first, to_last = (ways * ways.new_tensor([padded[1] / width, padded[0] / height]).view(2, 1, 1)).chunk(2)
        return to_first, to_last

    def refine(self, pair: FramePair, time: torch.Tensor) -> list[torch.Tensor]:
        """A `Refiner`'s fields at 1/8, 1/4, 1/2 and all of the working size. The last may have a seventh: overlays."""
        start, evidence = _carry_to_time(pair.matches[-1], time)
        features = pull(pair.features, ways_to_ends(start.detach(), time), outside="zeros")
        fields, context = [start], torch.cat([evidence, *features.chunk(2)], dim=1)
        for refiner, view, bridge in zip_longest(self.refiners, pair.views, self.bridges):
            if self.overlays and not bridge:
                context = torch.cat([context, self.overlays.clues(view, ways_to_ends(fields[-1], time))], dim=1)
            refined, hidden = refiner(fields[-1], time, view, context)
            fields.append(refined)
            if bridge:
                context = resize_to(bridge(hidden), refined.shape[2:])
        if self.overlays:
            fields[-1] = torch.cat([fields[-1], self.overlays(hidden)], dim=1)
        return fields

    def _per_frame(self, time: float | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(time, dtype=torch.float32, device=self.device).view(-1, 1, 1, 1)


def blend_frames(frames: torch.Tensor, fields: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
    """Both frames moved to `time` and blended. Bicubic sampling keeps them nearly as sharp as they were."""
    size = frames.shape[2:]
    places = resize_to(ways_to_ends(fields, time), size)
    places += pixel_centres(size[0], size[1], frames.device)
    early, late = sample_at(frames, places, "bicubic").chunk(2)
    blend = early.lerp(late, resize_to((fields[:, 4:5] + time.logit()).sigmoid(), size))
    if size == fields.shape[2:]:  # Of larger frames the network never saw the finest detail, so it cannot judge it.
        blend = _sharpen(blend, 2 * time * (1 - time) * fields[:, 5:6].tanh())
    if fields.shape[1] > 6:
        (first, last), stays = frames.chunk(2), resize_to(fields[:, 6:].sigmoid(), size)
        # In place, since at 1080p getting fresh memory takes longer than the arithmetic.
        blend.mul_(1 - stays).addcmul_(first, stays * (1 - time)).addcmul_(last, stays * time)
    return blend


def _sharpen(picture: torch.Tensor, amount: torch.Tensor) -> torch.Tensor:
    around = functional.pad(picture, [1] * 4, "replicate")
    around = around[..., :-2, 1:-1] + around[..., 2:, 1:-1] + around[..., 1:-1, :-2] + around[..., 1:-1, 2:]
    return picture.lerp(around / 4, -amount)


def _shrink_frames(frames: torch.Tensor, scale: float) -> torch.Tensor:
    size = tuple(max(round(side * scale / _FEATURE_STRIDE), 1) * _FEATURE_STRIDE for side in frames.shape[2:])
    return resize_to(frames, size, antialias=True)


def _carry_to_time(match: Match, time: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The first fields, from every place of both frames moved to `time`; and what each frame alone says there."""
    forward, backward = match.motion.chunk(2)
    velocity, weight = torch.cat([forward, -backward]), match.priority.exp()
    landed = push(torch.cat([velocity * weight, weight], dim=1), torch.cat([time * forward, (1 - time) * backward]))
    # Where nothing lands, a place keeps the motion that it has in the frames themselves.
    landed = landed + 1e-3 * torch.cat([velocity, torch.ones_like(weight)], dim=1)
    early, late = landed.chunk(2)
    total = early.lerp(late, time)
    motion = total[:, :2] / total[:, 2:]
    doubt = (landed[:, :2] / landed[:, 2:] - motion.repeat(2, 1, 1, 1)) / pixel_size(motion)
    evidence = torch.cat([functional.softsign(doubt), landed[:, 2:].log() / 4], dim=1)
    return torch.cat([motion, motion, torch.zeros_like(motion)], dim=1), torch.cat(evidence.chunk(2), dim=1)
