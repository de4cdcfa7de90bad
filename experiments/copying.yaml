# The copying problem: ten symbols, to be repeated after a long wait.
defaults: [rnnlab, {data: copying}, {task: copying}, _self_]

data: {length: 50, batch_size: 32}

model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 16}
    rnn: {type: recurrent, cell: {type: gru, hidden_size: 64}}
    head: {type: linear}

optimizer: {lr: 0.01, weight_decay: 0}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 3000, val_check_interval: 500}
