# Laid over `small` for the sprite world. CONTRIBUTING.md has the command that makes the starter.
fps: 12
held_cells: 2  # One frame does not show a subject's pace, or whether it is growing or shrinking.
first_cell_first: true
# The first cell's place is settled while the signal is 2% to 20% of the noise. This schedule spends two fifths of its
# steps there, where a cosine spends one in ten.
betas: [0.001, 0.015]
sampler: {algorithm_type: sde-dpmsolver++, solver_order: 1}  # Fresh noise at each step washes out early mistakes.
presets:
  default: {num_inference_steps: 11, guidance_scale: 1.5, interpolation_steps: 1, in_betweens: diffusion}
  turbo: {num_inference_steps: 6, guidance_scale: 1, interpolation_steps: 1, in_betweens: mixed}
stages:
  vae: {steps: 10000}
  still: {steps: 4000}
  key:
    steps: 4600
    batch_size: 32
    learning_rate: 2.0e-3
    timestep_shift: 1
    terminal_share: 0.15
    ghost_share: 0.7
    layout_weight: 1
    caption_dropout: 0.05
  # A sprite's in-betweens are all but certain, so one step from pure noise is what counts, and is never guided.
  interpolation:
    steps: 5500
    batch_size: 16
    terminal_share: 0.9
    layout_weight: 1
    caption_dropout: 0.1
    image_dropout: 0.01
