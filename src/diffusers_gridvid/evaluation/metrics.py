"""What each score is called, and how to read it."""

from dataclasses import dataclass

HIGHER, LOWER = "higher is better", "lower is better"
NEAR_REFERENCES, NEAR_ONE = "nearer the references is better", "nearer 1 is better"
_LEVELS = "levels of 255"


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str
    better: str
    form: str = ".2f"

    @property
    def hint(self) -> str:
        return "; ".join(part for part in (self.unit, self.better) if part)


TEXT_METRICS = {
    "nearest_own_caption": Metric("Nearest their own caption", "share of videos, by SigLIP", HIGHER, ".1%"),
    "nearest_by_chance": Metric("The same, by chance", "one over the number of captions", "", ".1%"),
    "siglip_similarity": Metric("Likeness to the caption", "SigLIP cosine", HIGHER, ".3f"),
    "clipsim": Metric("CLIPSIM", "CLIP cosine", HIGHER, ".4f"),
}
PICTURE_METRICS = {
    "sharpness": Metric("Sharpness", "step between pixels, 0 to 1", NEAR_REFERENCES, ".3f"),
    "motion": Metric("Motion", f"{_LEVELS} a frame", NEAR_REFERENCES),
    "flicker": Metric("Flicker", _LEVELS, LOWER),
    "drift": Metric("Colour drift, start to end", _LEVELS, LOWER),
    "subject_consistency": Metric("Likeness to the first frame", "DINOv2 cosine", NEAR_REFERENCES, ".3f"),
    "inception_score": Metric("Inception score (IS)", "", HIGHER),
}
DISTANCE_METRICS = {
    "dino_frame_distance": Metric("How frames look", "Fréchet distance, DINOv2", LOWER, ",.0f"),
    "dino_change_distance": Metric("How frames change", "Fréchet distance, DINOv2", LOWER, ",.0f"),
    "fvd": Metric("FVD, first 16 frames", "Fréchet distance, I3D", LOWER, ",.0f"),
    "block_fvd_16": Metric("Block-FVD", "mean FVD of each 16 frames", LOWER, ",.0f"),
}
# A score's name adds its method to these, as in whole_psnr_cross_fade.
IN_BETWEEN_METRICS = {
    "whole_psnr": Metric("PSNR", "dB", HIGHER, ".1f"),
    "whole_perceptual": Metric("Perceptual distance", "DINOv2", LOWER, ".3f"),
    "whole_sharpness": Metric("Sharpness", "over the true frames'", NEAR_ONE),
    "whole_flicker": Metric("Flicker", _LEVELS, "nearer the true frames is better"),
    "whole_colour": Metric("Colour error", _LEVELS, LOWER),
    "whole_seconds": Metric("Time", "seconds a frame", LOWER, ".4f"),
    "coarse_psnr": Metric("Coarse frames: PSNR", "dB", HIGHER, ".1f"),
    "coarse_perceptual": Metric("Coarse frames: perceptual distance", "DINOv2", LOWER, ".3f"),
    "fine_psnr": Metric("Fine frames: PSNR", "dB", HIGHER, ".1f"),
    "fine_perceptual": Metric("Fine frames: perceptual distance", "DINOv2", LOWER, ".3f"),
}
IN_BETWEEN_METHODS = {
    "model": "Model",
    "diffusion": "Diffusion",
    "mixed": "Mixed",
    "warp": "Warp",
    "cross_fade": "Cross-fade",
    "minterpolate": "FFmpeg",
    "truth": "True frames",
}
VAE_METRICS = {
    "vae_psnr": Metric("PSNR", "dB", HIGHER, ".1f"),
    "vae_perceptual": Metric("Perceptual distance", "DINOv2", LOWER, ".3f"),
}
