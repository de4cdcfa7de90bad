# The sentiment of SST-2's sentences, with a bidirectional GRU and no pretrained vectors.
defaults: [rnnlab, {data: classification}, {task: classification}, _self_]

data: {dataset: sst2}
task: {word_dropout: 0.4}

model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 128, initialize: "normal(0, 0.01)"}
    drop_input: {type: dropout, p: 0.85}
    rnn:
      type: bidirectional
      forward_layer: {type: recurrent, cell: {type: gru, hidden_size: 64}}
    pool: {type: pool}
    drop_output: {type: dropout, p: 0.5}
    head: {type: linear}

optimizer: {lr: 0.001}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_epochs: 8}
