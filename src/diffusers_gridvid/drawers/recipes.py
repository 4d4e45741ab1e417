"""Recipes: the kinds of checkpoint. Each picks a codec, a planner and drawers, so that nothing else need ask."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import torch
from diffusers import AutoencoderKL, ControlNetModel, SchedulerMixin, UNet2DConditionModel

from ..engine.call import Call
from ..engine.codecs import Codec, PaperCodec
from ..engine.executor import Drawer
from ..engine.settings import LONGEST_WARP, PAPER_MARGIN, PAPER_PREFIX, GridConfig, Sampling
from ..engine.warp import WarpModel
from ..grid.layout import Layout
from ..grid.plans import Planner
from ..grid.steps import GAPS_BY_HALVES_AND_THIRDS, GAPS_BY_THIRDS, WINDOW_ROLES, Role
from ..media.images import scale_to_area
from .key_grid import KeyGridDrawer
from .stock import CameraWarpDrawer, StockDrawer, read_camera
from .warp import WarpDrawer
from .window import WindowDrawer


@dataclass(frozen=True)
class Networks:
    """The parts of a pipeline that denoise."""

    unets: dict[Role, UNet2DConditionModel]
    """For each role that the pipeline has a UNet for."""
    key_scheduler: SchedulerMixin
    window_scheduler: SchedulerMixin
    controlnet: ControlNetModel | None = None


@dataclass(frozen=True)
class Recipe:
    """`fast`, from which the others differ: grids are packed from latents, and one UNet draws all windows."""

    config: GridConfig

    codec_class: ClassVar[type[Codec]] = Codec
    margin: ClassVar[int] = 0
    gaps: ClassVar[tuple[int, ...]] = GAPS_BY_HALVES_AND_THIRDS
    draws_grids: ClassVar[bool] = True
    holds_cells: ClassVar[bool] = True
    """Whether the key UNet can draw around known cells."""
    shares_window_unet: ClassVar[bool] = True
    """Whether one UNet, told its role by a label, draws every window. It has a scheduler of its own."""
    window_roles: ClassVar[tuple[Role, ...]] = WINDOW_ROLES
    window_prefix: ClassVar[str] = ""
    presets: ClassVar[dict[str, Sampling]] = {"default": Sampling()}
    untrained: ClassVar[tuple[str, ...]] = ()
    """The arguments that it cannot serve."""

    @staticmethod
    def of(config: GridConfig) -> "Recipe":
        recipes = {"fast": Recipe, "paper": PaperRecipe, "stock": StockRecipe}
        if config.recipe not in recipes:
            raise ValueError(f"Unknown recipe {config.recipe!r}: use 'fast' or 'paper'.")
        return recipes[config.recipe](config)

    @property
    def layout(self) -> Layout:
        """Of a grid in pixels."""
        return Layout(self.config.side, self.config.height, self.config.width, self.margin)

    @property
    def drawn_layout(self) -> Layout:
        """Of the image that a UNet draws."""
        return self.layout

    def make_codec(self, vae: AutoencoderKL, device: torch.device) -> Codec:
        return self.codec_class(vae, self.drawn_layout, device)

    def make_planner(self, in_betweens: str = "diffusion") -> Planner:
        config = self.config
        gaps = self.gaps if config.stride > 1 else (1,)
        return Planner(config.cells, config.held_cells if self.holds_cells else 0, gaps, LONGEST_WARP[in_betweens])

    def make_drawers(self, call: Call, networks: Networks) -> dict[Role, Drawer]:
        return {
            role: KeyGridDrawer(call, unet, networks.key_scheduler, networks.controlnet)
            if role == "key"
            else WindowDrawer(call, unet, networks.window_scheduler, self.window_prefix)
            for role, unet in networks.unets.items()
        }

    def make_warp_drawer(self, call: Call, warp: WarpModel) -> Drawer:
        return WarpDrawer(warp)

    @property
    def preset_names(self) -> list[str]:
        return sorted({*self.presets, *self.config.presets})

    def sampling(self, preset: str = "default", **overrides: Any) -> Sampling:
        """The checkpoint's settings for `preset`, under `overrides`."""
        if preset not in self.preset_names:
            advice = " Distil one with `gridvid train --turbo-steps`." if preset == "turbo" else ""
            raise ValueError(f"This checkpoint has no {preset} preset. It has: {', '.join(self.preset_names)}.{advice}")
        stored = self.config.presets.get(preset, {})
        if unknown := stored.keys() - asdict(Sampling()).keys():
            raise ValueError(f"The {preset} preset has no setting {', '.join(sorted(unknown))}.")
        if preset in self.presets:
            return replace(self.presets[preset], **{**stored, **overrides})
        return replace(Sampling(in_betweens=self.sampling().in_betweens), **{**stored, **overrides})

    def resized(self, width: int | None, height: int | None) -> "Recipe":
        if (width or self.config.width, height or self.config.height) != self.config.size:
            raise ValueError(
                f"This checkpoint draws {self.config.width}x{self.config.height} frames, and no other size."
            )
        return self

    def size_for(self, picture: tuple[int, int]) -> tuple[int, int]:
        """Of a video that starts from a picture of that size."""
        return self.config.size

    def check_arguments(self, names: Iterable[str]) -> None:
        """Refuse any of the arguments that the caller gave which this kind of checkpoint cannot serve."""
        for name in names:
            if name == "camera" and self.draws_grids:
                raise ValueError("camera is for stock checkpoints. This one is trained on video: describe the motion.")
            if name in self.untrained:
                raise ValueError(
                    f"A {self.config.recipe} checkpoint was not trained for {name}: that needs the fast recipe."
                )


class PaperRecipe(Recipe):
    """The method as published: grids of pixels with gutters, and a UNet for each of four roles."""

    codec_class = PaperCodec
    margin = PAPER_MARGIN
    gaps = GAPS_BY_THIRDS
    holds_cells = False
    shares_window_unet = False
    window_roles = ("coarse", "fine")
    window_prefix = PAPER_PREFIX
    # Section 4.1 gives the steps. It gives no guidance, so the scales are the defaults of the two parent pipelines.
    presets = dict.fromkeys(
        ("default", "paper"),
        Sampling(80, interpolation_steps=20, interpolation_guidance_scale=7.5, image_guidance_scale=1.5),
    )
    untrained = ("image", "last_image", "loop")


class StockRecipe(Recipe):
    """A base that was never trained on grids. It draws each frame whole, at any size."""

    draws_grids = False
    presets = {"default": Sampling(50, interpolation_steps=2, in_betweens="warp")}
    untrained = (
        *("last_image", "video", "key_grid", "timesteps", "sigmas"),
        *("control_images", "ip_adapter_image", "ip_adapter_image_embeds"),
    )

    @property
    def drawn_layout(self) -> Layout:
        return Layout(1, self.config.height, self.config.width)

    def make_drawers(self, call: Call, networks: Networks) -> dict[Role, Drawer]:
        return dict.fromkeys(("key", *WINDOW_ROLES), StockDrawer(call, networks.unets["key"], networks.key_scheduler))

    def make_warp_drawer(self, call: Call, warp: WarpModel) -> Drawer:
        return CameraWarpDrawer(warp, read_camera(call))

    def size_for(self, picture: tuple[int, int]) -> tuple[int, int]:
        return scale_to_area(picture, self.config.width * self.config.height)

    def resized(self, width: int | None, height: int | None) -> Recipe:
        return StockRecipe(replace(self.config, width=width or self.config.width, height=height or self.config.height))
