seed: 0
backend: auto
plugins: []
data:
  type: sparse
  hash_bits: 4
task:
  type: supervised
model:
  type: index_linear
  init: zeros
optimizer:
  type: adagrad
  lr: 0.5
scheduler: null
early_stopping:
  patience: 5
trainer:
  accelerator: auto
  devices: 1
  gradient_clip_val: null
  log_every_n_steps: 20
  num_sanity_val_steps: 0
  enable_model_summary: false
  inference_mode: false
  max_epochs: null
  max_steps: 12
  val_check_interval: 3
