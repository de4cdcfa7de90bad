# A character-level language model of two LSTM layers.
defaults: [rnnlab, {data: text}, {task: language_model}, {model: lstm}, _self_]

optimizer: {lr: 0.01}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 1000, val_check_interval: 250}
