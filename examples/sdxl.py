"""SDXL takes the same calls as SD. This downloads the stock base, which gives camera motion, and wants a GPU.

Or pass your own checkpoint, from: gridvid train CLIPS --base stabilityai/stable-diffusion-xl-base-1.0 -o my-model
"""

import sys

from diffusers_gridvid import load_pipeline, write_video

pipe = load_pipeline(sys.argv[1] if sys.argv[1:] else "stabilityai/stable-diffusion-xl-base-1.0")
write_video(pipe.stream("a lighthouse at dusk", 19), "sdxl.mp4", pipe.grid_config.fps, overwrite=True)
