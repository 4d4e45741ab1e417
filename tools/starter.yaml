# The run that makes the starter, laid over the sprite preset. CONTRIBUTING.md has the commands.
stages:
  key: {steps: 6400, batch_size: 48}
  interpolation: {steps: 4000, batch_size: 32}
# Only the first cell has anything to choose. A grid that holds it is all but certain, and further steps only add errors.
presets:
  default: {num_inference_steps: 4, first_cell_factor: 6, guidance_scale: 2, guidance_share: 0.5}
  turbo: {num_inference_steps: 2, first_cell_factor: 5}
