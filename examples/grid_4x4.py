"""Train a model whose one grid holds 16 consecutive frames, and draw with it.

The steps are far too few for a good picture. Pass more, such as 2000. It needs the `train` extra and Noto Color Emoji.
"""

import subprocess
import sys

from diffusers_gridvid import load_pipeline, write_video

steps = sys.argv[1] if sys.argv[1:] else "2"
train = f"train sprites --base starter --grid 4 --steps {steps} --set sprite_clips={10 * int(steps)} -o grid-4x4"
subprocess.run([sys.executable, "-m", "diffusers_gridvid.cli", *train.split()], check=True)

pipe = load_pipeline("grid-4x4")
pipe.key_grid("a fox moving left in the snow").images[0].save("grid-4x4.png")
write_video(pipe.stream("a fox moving left in the snow", 28), "grid-4x4.mp4", overwrite=True)
