"""The public diffusers classes, their loading and their saving."""
