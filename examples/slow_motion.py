"""Draw two new frames between every two of a video's own."""

from diffusers_gridvid import load_pipeline, write_video

pipe = load_pipeline()
frames = pipe("a doughnut bouncing in the desert", 19).frames[0]  # Or any footage: "clip.mov".
write_video(pipe.stream_interpolate(frames, factor=3), "slow.mp4", overwrite=True)
