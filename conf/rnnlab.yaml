# The base of every experiment, which adds its own data, task and model.
defaults:
  - optimizer: adamw
  - trainer: default
  - _self_

seed: 0
backend: auto
plugins: []
scheduler: null
early_stopping: null

hydra:
  run:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: outputs/${hydra.job.name}/${now:%Y-%m-%d_%H-%M-%S}_sweep
    subdir: ${hydra.job.num}
