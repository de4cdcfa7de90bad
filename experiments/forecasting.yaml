# Forecasts the series of a CSV file with a GRU over patches of each one's past.
defaults: [rnnlab, {data: forecasting}, {task: forecasting}, _self_]

model:
  type: normalized_sequential
  layers:
    patches: {type: patches, size: 12}
    embed: {type: linear, output_size: 64}
    rnn: {type: recurrent, cell: {type: gru, hidden_size: 64}}
    last: {type: last_step}
    drop: {type: dropout, p: 0.1}
    head: {type: linear}

scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 1000, val_check_interval: 100}
