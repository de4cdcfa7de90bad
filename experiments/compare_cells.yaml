# Five cells with the same number of parameters, three seeds each, as character-level models.
defaults: [rnnlab, {data: text}, {task: language_model}, _self_]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.layers.rnn.cell.type: rnn,gru,lstm,min_gru,slstm
      seed: 0,1,2

parameter_budget: 80000  # which sets each cell's hidden_size
model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 64}
    rnn: {type: recurrent, cell: {type: lstm, hidden_size: 128}}
    head: {type: linear}

optimizer: {lr: 0.01}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 600, val_check_interval: 100}
