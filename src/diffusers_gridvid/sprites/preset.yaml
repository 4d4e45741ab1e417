# Laid over `small` for the sprite world. With `--base scratch`, this is the starter.
fps: 12
held_cells: 2  # One frame does not show whether a subject is growing or shrinking.
sampler: {algorithm_type: sde-dpmsolver++, solver_order: 1}  # Fresh noise at each step washes out early mistakes.
presets:
  default: {num_inference_steps: 8, guidance_scale: 1.5, interpolation_steps: 1, in_betweens: diffusion}
  turbo: {num_inference_steps: 2, guidance_scale: 1, interpolation_steps: 1}  # Sprites need no distilling.
stages:
  vae: {steps: 10000}
  still: {steps: 4000}
  key: {steps: 13500, batch_size: 16, learning_rate: 2.0e-3, terminal_share: 0.3, layout_weight: 2}
  # A sprite's in-betweens are all but certain, so one step from pure noise is what counts, and is never guided.
  interpolation: {steps: 10000, batch_size: 16, terminal_share: 0.85, layout_weight: 1, image_dropout: 0.01}
