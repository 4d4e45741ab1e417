"""Made-up scenes whose true motion is known: cut-out photographs that slide, turn and bend over one another.

Real footage shows what frames should look like, but not what moved where. These scenes teach that. They are rendered
on the training device, a batch at a time. Places and motion are in the units of `grid_sample`.
"""

from typing import NamedTuple

import torch
from torch.nn import functional

from ...engine.warp_motion import pixel_centres, resize_to, sample_at

LAYERS = 5
_FIELD_SIDE = 49  # Motion within a layer is smooth, so it is worked out this small.
_FASTEST = 0.75  # Over the whole gap: about a third of the frame.


class Scenes(NamedTuple):
    """Each is `(B, 3, ...)`: at the first frame, at the time between, and at the last."""

    frames: torch.Tensor
    motion: torch.Tensor
    """Over the whole gap, of whatever is in front at each pixel."""
    top_colours: torch.Tensor
    """The front layer alone, to lay over real footage."""
    top_cover: torch.Tensor


class SceneMaker:
    """All chance comes from `seed`."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device, self.generator = device, torch.Generator(device).manual_seed(seed)

    def render(self, textures: torch.Tensor, time: torch.Tensor, side: int) -> Scenes:
        """A scene for each of the `(B, 3, H, W)` textures, which all scenes share out between their layers."""
        count = len(textures)
        textures = torch.cat([textures.roll(layer, 0) for layer in range(LAYERS)])  # From here on, a batch of layers.
        depth = self._shape_depth(len(textures), textures.shape[-1] // 2) * 2
        textures = self._vary_look(textures, resize_to(depth, textures.shape[2:]))
        moments = torch.stack([torch.zeros_like(time), time, torch.ones_like(time)], dim=1).repeat(LAYERS, 1)
        places, motion = self._trace(self._velocity(count), moments, side)
        places = self._turn(places)
        colours = sample_at(textures, self._repeat(places), "bicubic", "reflection").clamp(-1, 1)
        softness = torch.where(self._chance(len(depth), 0.15), self._uniform(len(depth), 2, 6), 1.2)
        cover = (sample_at(depth, places, "bilinear", "reflection") / softness + 0.5).clamp(0, 1)
        clutter = self._uniform(count, 0.2, 1).repeat(LAYERS, 1, 1, 1)
        cover = cover * (self._uniform(len(cover), 0, 1) < clutter)

        def by_layer(x: torch.Tensor) -> torch.Tensor:  # To (layer, B, moment, C, H, W).
            return x.unflatten(0, (LAYERS, count)).unflatten(3, (3, side)).transpose(2, 3)

        colours, cover, motion = by_layer(colours), by_layer(cover), by_layer(motion)
        frames, front = colours[0], motion[0]
        for layer in range(1, LAYERS):
            frames = frames.lerp(colours[layer], cover[layer])
            front = torch.where(cover[layer] > 0.5, motion[layer], front)
        return Scenes(self._film(frames, moments[:count]), front, colours[-1], cover[-1])

    def _velocity(self, count: int) -> torch.Tensor:
        """Each layer's motion over the gap, by where a point is halfway through it."""
        layers = LAYERS * count
        pace = (_FASTEST * self._log_uniform(count, 0.03, 1)).repeat(LAYERS, 1, 1, 1)
        bend = functional.interpolate(self._normal(layers, 2, 4, 4), _FIELD_SIDE, mode="bicubic")
        places = self._lattice()
        turned = torch.stack([-places[:, 1], places[:, 0]], dim=1)
        shear = self._normal(layers, 2, 1, 1) * places.flip(1) + self._normal(layers, 2, 1, 1) * places
        change = self._normal(layers, 1, 1, 1) * places + self._normal(layers, 1, 1, 1) * turned + 0.4 * shear
        change = change + 0.5 * bend * self._chance(layers, 0.6)
        own = (
            0.5 * pace * self._normal(layers, 2, 1, 1) + (pace * self._uniform(layers, 0, 0.5)).clamp(max=0.13) * change
        )
        camera = own[:count] * self._chance(count, 0.7)
        subjects = camera.repeat(LAYERS - 1, 1, 1, 1) + own[count:] * self._uniform(layers - count, 0, 1.3)
        # Captions and logos stay put, and so does a subject that the camera follows.
        return torch.cat([camera, subjects * self._chance(layers - count, 0.88)])

    def _trace(self, velocity: torch.Tensor, moments: torch.Tensor, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        """For each pixel of each moment, its halfway place and its motion. Moments are stacked along the height."""
        elapsed = (moments - 0.5).view(-1, 1, 3, 1, 1)
        pixels = self._lattice()[:, :, None] * (1 - 1 / side)
        places = pixels.expand(len(velocity), -1, 3, -1, -1)
        for _ in range(6):  # Each round shrinks the error by the motion's slope, which is small.
            motion = sample_at(velocity, places.flatten(2, 3)).unflatten(2, (3, -1))
            places = pixels - elapsed * motion
        both = torch.cat([places, motion], dim=1).flatten(1, 2)
        both = functional.interpolate(both, side, mode="bilinear", align_corners=True)
        both = both.unflatten(1, (4, 3)).flatten(2, 3)
        return both[:, :2], both[:, 2:]

    def _turn(self, places: torch.Tensor) -> torch.Tensor:
        """Places in a layer's texture, which lies at its own angle and size. Half are upright, as most things are."""
        angle = self._uniform(len(places), -3.2, 3.2) * self._chance(len(places), 0.5)
        zoom = self._log_uniform(len(places), 0.5, 1.15)
        turned = torch.stack([-places[:, 1], places[:, 0]], dim=1)
        return zoom * angle.cos() * places + zoom * angle.sin() * turned + 0.15 * self._normal(len(places), 2, 1, 1)

    def _repeat(self, places: torch.Tensor) -> torch.Tensor:
        """Some layers repeat a strip or a patch, as fences and windows do, and so match in many wrong places."""
        count = len(places)
        period = self._log_uniform(count, 0.05, 0.4)
        folded = (places.remainder(period) - period / 2).abs() * self._uniform(count, 1, 2)
        repeats = self._chance(count, 0.14) & torch.cat([self._chance(count, 0.7), self._chance(count, 0.7)], dim=1)
        return torch.where(repeats, folded, places)

    def _shape_depth(self, count: int, side: int) -> torch.Tensor:
        """How many pixels inside its layer's shapes each place is: blobs, or thin strokes such as poles and letters."""
        fineness = torch.where(self._chance(count, 0.07), 0, 1.2)  # Some are as ragged as leaves.
        noise = sum(
            functional.interpolate(self._normal(count, 1, cells, cells), side, mode="bicubic")
            * (self._log_uniform(count, 0.03, 1) / cells**fineness)
            for cells in (4, 9, 20, 44)
        )
        assert isinstance(noise, torch.Tensor)
        noise = noise / noise.std((2, 3), keepdim=True)
        slope = torch.hypot(*torch.gradient(noise, dim=(2, 3))) + 1e-3
        blobs = (noise - self._uniform(count, 0.5, 2.1)) / slope
        strokes = self._log_uniform(count, 0.4, 3.5) - (noise - self._uniform(count, 0, 1.5)).abs() / slope
        patches = 15 * functional.interpolate(self._normal(count, 1, 5, 5), side, mode="bicubic")
        return torch.where(self._chance(count, 0.3), strokes.minimum(patches), blobs).clamp(-4, 4)

    def _vary_look(self, textures: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
        """Some layers are plain, as walls and skies are, and some flat with a dark outline, as cartoons are."""
        count = len(textures)
        contrast = torch.where(self._chance(count, 0.2), self._uniform(count, 0, 0.3), 1)
        colour = textures.mean((2, 3), keepdim=True) + 0.4 * self._normal(count, 3, 1, 1) * (1 - contrast)
        outline = (3 - depth.abs()).clamp(0, 1) * self._chance(count, 0.08)
        return colour.lerp(textures, contrast).clamp(-1, 1) * (1 - outline) - outline

    def _film(self, frames: torch.Tensor, moments: torch.Tensor) -> torch.Tensor:
        """Light that changes over the gap, and a sensor's noise."""
        count = len(frames)
        fade = (0.08 * self._normal(count, 1, 1, 1) * self._chance(count, 0.25))[:, None]
        grain = (self._log_uniform(count, 0.002, 0.03) * self._chance(count, 0.5))[:, None]
        lit = frames + fade * (moments.view(count, 3, 1, 1, 1) - 0.5) * (frames + 1)
        return (lit + grain * self._normal(*frames.shape)).clamp(-1, 1)

    def _lattice(self) -> torch.Tensor:
        """From corner to corner."""
        return pixel_centres(_FIELD_SIDE, _FIELD_SIDE, self.device) / (1 - 1 / _FIELD_SIDE)

    def _normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def _uniform(self, count: int, low: float, high: float) -> torch.Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, 1, generator=self.generator, device=self.device)

    def _log_uniform(self, count: int, low: float, high: float) -> torch.Tensor:
        return low * (high / low) ** self._uniform(count, 0, 1)

    def _chance(self, count: int, share: float) -> torch.Tensor:
        return self._uniform(count, 0, 1) < share
