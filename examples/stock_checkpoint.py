"""Camera motion from a checkpoint that was never trained on video.

The default is the repository's small still-image model. Try: stable-diffusion-v1-5/stable-diffusion-v1-5
"""

import sys
from pathlib import Path

from diffusers import DiffusionPipeline

from diffusers_gridvid import CUSTOM_PIPELINE, write_video

model = sys.argv[1] if sys.argv[1:] else str(Path(__file__).parents[1] / "still_base")
pipe = DiffusionPipeline.from_pretrained(model, custom_pipeline=CUSTOM_PIPELINE, trust_remote_code=True)
frames = pipe.stream("a fox in the snow", 19, camera="zoom in, pan left 0.5", guidance_scale=3)
write_video(frames, "zoom.mp4", overwrite=True)
