# Classifies sentences: hashed character n-grams of each word, into a stack of cells.
defaults: [rnnlab, {data: sentences}, {task: supervised}, _self_]

data: {batch_size: 32}

model:
  type: sequential
  layers:
    ngrams: {type: index_linear, output_size: 32}
    drop: {type: dropout, p: 0.3}
    rnn:
      type: recurrent
      cell:
        type: multi_rnn_cell
        cells:
          lower: {type: lstm, hidden_size: 64}
          upper: {type: gru, hidden_size: 64}
    head: {type: vecs_to_vecs, module: {type: linear}}

early_stopping: {patience: 2}
trainer: {max_epochs: 10}
