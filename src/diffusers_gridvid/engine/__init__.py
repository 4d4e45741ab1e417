"""What every way of drawing shares: requests, frames, codecs, the denoising loop, the executor and the stream."""
