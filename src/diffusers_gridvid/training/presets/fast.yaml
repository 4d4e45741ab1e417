# The default recipe, sized for an SD base on one GPU.
recipe: fast
lora_rank: 64
decay_share: 0.2
micro_batch_size: 4
gradient_checkpointing: true
stages:
  key: {steps: 10000, batch_size: 16, learning_rate: 1.0e-4, timestep_shift: 2, condition_noise: 0.1}
  interpolation:
    steps: 10000
    batch_size: 16
    learning_rate: 1.0e-4
    timestep_shift: 2
    terminal_share: 0.1
    condition_noise: 0.1
    caption_dropout: 0.25  # Slow motion and editing run without a prompt.
  turbo: {steps: 0, batch_size: 8, learning_rate: 5.0e-5}
