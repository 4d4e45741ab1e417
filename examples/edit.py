"""Edit a video with an image tool. Its key frames pass through the tool as grids, and the rest follow them."""

from PIL import ImageEnhance

from diffusers_gridvid import load_pipeline, write_video

pipe = load_pipeline()
frames = pipe("a chick moving right in a meadow").frames[0]

# For any footage, an instruction is enough too: pipe.edit(frames, "make it night") uses InstructPix2Pix.
edited = pipe.edit(frames, editor=lambda grid: ImageEnhance.Color(grid).enhance(0.7)).frames[0]
write_video(edited, "edited.mp4", overwrite=True)
