# A word-level language model with dropout and tied weights, stopped early.
defaults: [rnnlab, {data: text}, {task: language_model}, _self_]

data: {level: word, batch_size: 20, unroll: 35, max_vocabulary_size: 10000}
task: {tie_weights: true, length: 60}

model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 200}
    drop_input: {type: dropout, p: 0.3}
    rnn:
      type: recurrent
      cell:
        type: multi_rnn_cell
        cells:
          lower: {type: lstm, hidden_size: 200}
          drop: {type: dropout, p: 0.3}
          upper: {type: lstm, hidden_size: 200}
    drop_output: {type: dropout, p: 0.3}
    head: {type: vecs_to_vecs, module: {type: linear}}

scheduler: {type: reduce_lr_on_plateau, factor: 0.25, patience: 0}
early_stopping: {patience: 3}
trainer: {max_epochs: 20}
