"""Clips and captions in, cached frames or latents out."""
