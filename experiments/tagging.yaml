# Labels each token of a CoNLL or CoNLL-U file, with a bidirectional LSTM.
defaults: [rnnlab, {data: tagged}, {task: tagging}, _self_]

model:
  type: graph
  inputs: [words, ngrams, columns]
  layers:
    embed: {type: embedding, output_size: 64, initialize: "normal(0, 0.1)"}
    spell: {type: index_linear, output_size: 64, std: 0.1}
    describe: {type: index_linear, output_size: 32, std: 0.1}
    drop: {type: dropout, p: 0.4}
    rnn:
      type: bidirectional
      forward_layer: {type: recurrent, cell: {type: lstm, hidden_size: 128}}
    head: {type: linear}
    crf: {type: crf}
  nodes:
    x: concat(embed(words), spell(ngrams), describe(columns))
    logits: crf(head(drop(rnn(drop(x)))))
  outputs: logits

optimizer: {lr: 0.005}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_epochs: 10}
