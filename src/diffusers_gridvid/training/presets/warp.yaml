# The warp network. It learns from uncaptioned videos and, if there are any, photographs.
recipe: warp
base: shipped  # Or scratch, or another warp network's folder.
optimizer: muon
decay_share: 0.7
ema_decay: 0.995
stages:
  warp: {steps: 2000, batch_size: 16, learning_rate: 5.0e-4}
