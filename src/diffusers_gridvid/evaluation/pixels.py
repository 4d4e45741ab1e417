"""Metrics that need only pixels. Videos are `(F, C, H, W)`, from 0 to 1."""

import torch


def psnr(video: torch.Tensor, truth: torch.Tensor) -> float:
    """The mean over frames, in decibels. Identical frames count as 60."""
    return (-10 * (video - truth).square().mean((1, 2, 3)).clamp(min=1e-6).log10()).mean().item()


def sharpness(video: torch.Tensor) -> float:
    """The root mean square of differences between neighbouring pixels."""
    return (video.diff(dim=2).square().mean() + video.diff(dim=3).square().mean()).sqrt().item()


def motion(video: torch.Tensor) -> float:
    """The mean change from one frame to the next, in levels of 255."""
    return 255 * video.diff(dim=0).abs().mean().item()


def flicker(video: torch.Tensor) -> float:
    """How far a frame strays outside the range of its two neighbours, in levels of 255.

    An edge that passes over a pixel moves it one way, and adds nothing. Shimmer goes there and back.
    """
    before, frame, after = video[:-2], video[1:-1], video[2:]
    return 255 * (frame - frame.clamp(torch.minimum(before, after), torch.maximum(before, after))).abs().mean().item()


def colour_drift(first: torch.Tensor, last: torch.Tensor) -> float:
    """The largest shift of any channel between two stretches of video, in levels of 255.

    Medians, over time and then over the picture, leave out whatever moves across the backdrop.
    """
    change = last.median(dim=0).values - first.median(dim=0).values
    return 255 * change.flatten(1).median(dim=1).values.abs().max().item()


def colour_error(video: torch.Tensor, truth: torch.Tensor) -> float:
    """How far each frame's colour and contrast are from the true frame's, in levels of 255.

    It compares each channel's mean and spread over the picture, so a misplaced subject costs little, and a tint or
    burnt contrast much.
    """
    drawn, true = (torch.stack(torch.std_mean(frames, dim=(2, 3))) for frames in (video, truth))
    return 255 * (drawn - true).abs().mean().item()
