# ETTh1's seven series, 96 hours ahead, with a GRU that reads a day at each step.
defaults: [forecasting, _self_]

data:
  dataset: etth1
  horizon: 96
  lookback: 336
  batch_size: 128
  # The usual protocol: 12, 4 and 4 months of 30 days.
  first_steps: 14400
  val_fraction: 0.2
  test_fraction: 0.2
task: {loss: mae}

model:
  layers:
    patches: {size: 24}
    embed: {output_size: 128}
    activate: {type: relu, after: embed}
    rnn: {cell: {hidden_size: 128}}
    drop: {p: 0.3}

optimizer: {lr: 0.001}
trainer: {max_steps: 2000, val_check_interval: 250}
