# Labels the texts of a CSV, TSV or JSON Lines file with an LSTM, pooled over the words.
defaults: [rnnlab, {data: classification}, {task: classification}, _self_]

model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 64, initialize: "normal(0, 0.1)"}
    drop_input: {type: dropout, p: 0.3}
    rnn: {type: recurrent, cell: {type: lstm, hidden_size: 64}}
    pool: {type: pool}
    drop_output: {type: dropout, p: 0.3}
    head: {type: linear}

optimizer: {lr: 0.005}
early_stopping: {patience: 5}
trainer: {max_epochs: 20, min_steps: 500}
