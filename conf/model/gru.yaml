# Two stacked GRU cells between an embedding and an output layer.
type: sequential
layers:
  embed: {type: embedding, output_size: 64}
  rnn:
    type: recurrent
    cell:
      type: multi_rnn_cell
      cells:
        lower: {type: gru, hidden_size: 128}
        upper: {type: gru, hidden_size: 128}
  head: {type: vecs_to_vecs, module: {type: linear}}
