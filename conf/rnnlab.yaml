# The base of every experiment, which adds its own data, task and model.
defaults:
  - optimizer: adamw
  - trainer: default
  - search: null
  - _self_

seed: 0
backend: auto
plugins: []
parameter_budget: null
scheduler: null
early_stopping: null
checkpoint:
  every_seconds: 300

hydra:
  run:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S}_sweep
    subdir: ${hydra.job.num}
