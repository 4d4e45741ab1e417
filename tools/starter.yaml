# The run that makes the starter, laid over the sprite preset. CONTRIBUTING.md has the commands.
seed: 1
sprite_clips: 9200
stages:
  key: {steps: 2400, batch_size: 48, learning_rate: 7.0e-4}
  interpolation: {steps: 0}
# Only the first cell has anything to choose. A grid that holds it is all but certain, and further steps only add errors.
presets:
  default: {num_inference_steps: 4, first_cell_factor: 6, guidance_scale: 2, guidance_share: 0.5}
  turbo: {num_inference_steps: 2, first_cell_factor: 5}
