"""The parts of the warp network. Features have the weights' dtype; motion is always float32."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from .warp_motion import correlate, pixel_size, pull, remaining_shift, resize_to

_SEARCH_RADIUS = 4
_MATCH_MEMORY = 32
_LEAK = 0.2  # With SiLU, whole parts drift below zero early in training, and never learn.


class ResidualConvs(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= 0.3

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.second(functional.leaky_relu_(self.first(x), _LEAK))


class HalfSizeConvs(nn.Module):
    """Residual convolutions at half size, which see far for little cost."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        down, up = nn.Conv2d(width, inner, 3, stride=2, padding=1), nn.Conv2d(inner, width, 1)
        self.layers = nn.Sequential(down, ResidualConvs(inner), ResidualConvs(inner), up)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + resize_to(self.layers(x), x.shape[2:]).to(x.dtype)


class JoinInputs(nn.Conv2d):
    """The convolution that takes a part's inputs, whatever their dtypes."""

    def forward(self, inputs: list[torch.Tensor]) -> torch.Tensor:  # type: ignore[override]
        device = self.weight.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else self.weight.dtype
        return super().forward(torch.cat([x.to(dtype, memory_format=torch.channels_last) for x in inputs], dim=1))


def _silent_output(width: int, outputs: int) -> nn.Conv2d:
    """It starts at zero, so that an untrained part changes nothing."""
    conv = nn.Conv2d(width, outputs, 3, padding=1)
    for weight in conv.parameters():
        nn.init.zeros_(weight)
    return conv


def _describe_motion(pixels: torch.Tensor) -> torch.Tensor:
    """Motion and its edges, squashed, so that faster motion than in training still looks familiar."""
    pixels = pixels.detach()
    edges = pixels - functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    return functional.softsign(torch.cat([pixels / 4, edges * 2], dim=1))


class FeatureEncoder(nn.Module):
    """A frame's features, at 1/8 of its size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.quarter_size = JoinInputs(3, 32, 6, stride=4, padding=1, padding_mode="replicate")
        self.eighth_size = nn.Sequential(ResidualConvs(32), nn.Conv2d(32, width, 4, 2, 1), ResidualConvs(width))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.eighth_size(self.quarter_size([2 * frames]))


class Match(NamedTuple):
    """Where each place of a frame is in the other frame. The batch holds the first frames, then the last ones."""

    motion: torch.Tensor
    priority: torch.Tensor
    """Which of two places that land together is in front, as a logarithm."""
    memory: torch.Tensor


class Matcher(nn.Module):
    """Corrects the motion between two frames at one level of a pyramid. All levels share it, so any size works."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.key = nn.Conv2d(features, features, 1)
        self.join = JoinInputs(2 * features + (2 * _SEARCH_RADIUS + 1) ** 2 + 8 + _MATCH_MEMORY, width, 1)
        self.body = nn.Sequential(ResidualConvs(width), ResidualConvs(width, dilation=2))
        self.output = _silent_output(width, 6)
        self.memory = nn.Conv2d(width, _MATCH_MEMORY, 1)

    def forward(self, features: torch.Tensor, coarser: Match | None) -> Match:
        count, _, height, width = features.shape
        motion = torch.zeros(count, 2, height, width, device=features.device)
        memory = features.new_zeros(count, _MATCH_MEMORY, height, width)
        if coarser is not None:
            motion, memory = (resize_to(x, (height, width)) for x in (coarser.motion.detach(), coarser.memory))
        pixel = pixel_size(features)
        own = torch.cat([features, functional.normalize(self.key(features)).to(features.dtype)], dim=1)
        other = pull(own.roll(count // 2, 0), motion, outside="zeros").to(features.dtype)
        (_, own_keys), (other_features, other_keys) = own.chunk(2, dim=1), other.chunk(2, dim=1)
        scores = correlate(own_keys, other_keys, _SEARCH_RADIUS)
        best_shift = self._soft_argmax(scores)
        # Going there and back misses the start where a place is hidden in the other frame.
        round_trip = functional.softsign((motion + pull(motion.roll(count // 2, 0), motion)) / pixel)
        clues = [scores, best_shift / 2, round_trip, _describe_motion(motion / pixel), memory]
        hidden = self.body(self.join([features, other_features, *clues]))
        borrow, step, trust, priority = self.output(hidden).float().split([2, 2, 1, 1], dim=1)
        # A place beside an edge may take its neighbour's motion, which keeps edges sharp as the pyramid grows.
        motion = pull(motion, borrow * pixel) + (step + trust.sigmoid() * best_shift) * pixel
        return Match(motion, 6 * (priority / 3).tanh(), self.memory(hidden).tanh())

    @staticmethod
    def _soft_argmax(scores: torch.Tensor) -> torch.Tensor:
        shifts = torch.arange(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1, device=scores.device)
        chances = (20 * scores.permute(0, 2, 3, 1).float()).softmax(-1).unflatten(-1, (len(shifts), -1))
        return torch.stack([(chances.sum(other_axis) * shifts).sum(-1) for other_axis in (-2, -1)], dim=1)


class Refiner(nn.Module):
    """Looks at both frames as the fields so far move them, and gives better fields at twice the size.

    The fields are `(B, 6, h, w)`: the motion by which each pixel came from the first frame, the motion by which it goes
    on to the last, how much the last is to be preferred, and how much to sharpen. Both motions span the whole gap.
    """

    def __init__(self, context: int, width: int, body: list[nn.Module]) -> None:
        super().__init__()
        self.join = JoinInputs(context + 24 + 4 + 8 + 2, width, 1)
        self.body = nn.Sequential(*body)
        self.output = _silent_output(width, 6)
        self.fine_output = _silent_output(width, 4 * 3)

    def forward(
        self, fields: torch.Tensor, time: torch.Tensor, frames: torch.Tensor, context: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The new fields, and features for the next part. `frames` are twice the size of `fields`."""
        pixel = pixel_size(fields)
        with torch.no_grad():
            early, late = pull(frames, resize_to(ways_to_ends(fields, time), frames.shape[2:])).chunk(2)
            mean, difference = (early + late) / 2, late - early
            shift, evidence = remaining_shift(mean, difference)
            pictures = functional.pixel_unshuffle(torch.cat([2 * mean, 4 * difference], dim=1), 2)
            motions = _describe_motion(fields[:, :4] / pixel.repeat(1, 2, 1, 1))
            preference = fields[:, 4:5].tanh()
        clues = [pictures, 2 * shift, evidence, motions, preference, (2 * time - 1).expand_as(preference)]
        hidden = self.body(self.join([context, *clues]))
        both, apart, trust, sharpen = self.output(hidden).float().split([2, 2, 1, 1], dim=1)
        both, apart = (0.2 * both + trust.sigmoid() * shift) * pixel, 0.1 * apart * pixel
        fields = fields + torch.cat([both + apart, both - apart, torch.zeros_like(sharpen), 0.2 * sharpen], dim=1)
        borrow, prefer = functional.pixel_shuffle(self.fine_output(hidden), 2).float().split(2, dim=1)
        fields = pull(fields, 0.5 * borrow * pixel)
        fields[:, 4:5] += prefer
        return fields, hidden


class OverlayFinder(nn.Module):
    """Says, as a logit for each pixel, where something stays put in front of whatever moves."""

    CLUES = 4 * 4

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output = _silent_output(width, 4)

    @staticmethod
    @torch.no_grad()
    def clues(frames: torch.Tensor, ways: torch.Tensor) -> torch.Tensor:
        """What each place shows and whether it changed, and whether the places that it is drawn from did."""
        first, last = frames.chunk(2)
        unchanged = (-12 * (first - last).abs().mean(1, keepdim=True)).exp()
        sources = pull(unchanged.repeat(2, 1, 1, 1), resize_to(ways, frames.shape[2:])).chunk(2)
        grey = (first + last).mean(1, keepdim=True)
        return functional.pixel_unshuffle(torch.cat([grey, unchanged, *sources], dim=1), 2)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return 2 * functional.pixel_shuffle(self.output(hidden), 2).float() - 4


def ways_to_ends(fields: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
    """The motion from `time` to the first frames, then to the last."""
    return torch.cat([-time * fields[:, :2], (1 - time) * fields[:, 2:4]])
