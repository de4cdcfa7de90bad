# The adding problem: the sum of two marked numbers, far apart in a long sequence.
defaults: [rnnlab, {data: adding}, {task: adding}, _self_]

data: {length: 100}

model:
  type: sequential
  layers:
    rnn: {type: recurrent, cell: {type: gru, hidden_size: 64}}
    last: {type: last_step}
    head: {type: linear}

optimizer: {lr: 0.01, weight_decay: 0}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 1000, val_check_interval: 200}
