# The medium LSTM of Zaremba et al. (2014); published test perplexity 82.1. Not run.
defaults: [ptb_small, _self_]

data: {unroll: 35}

model:
  initialize: uniform(-0.05, 0.05)
  layers:
    embed: {output_size: 650}
    drop_input: {type: dropout, p: 0.5, after: embed}
    rnn:
      cell:
        cells:
          lower: &lstm {state: {h: 650, c: 650}, layers: {gates: {output_size: 2600}}}
          drop: {type: dropout, p: 0.5, after: lower}
          upper: *lstm
    drop_output: {type: dropout, p: 0.5, after: rnn}

optimizer: {lr: 35}
trainer: {max_epochs: 39, gradient_clip_val: 0.142857143}  # 5 / 35
scheduler: {milestones: [5], schedulers: {decay: {gamma: 0.8}}}
