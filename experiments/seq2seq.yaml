# Writes a target for each source: a bidirectional encoder, and a decoder with attention.
defaults: [rnnlab, {data: pairs}, {task: seq2seq}, _self_]

model:
  type: encoder_decoder
  encoder:
    type: sequential
    layers:
      embed: {type: embedding, output_size: 64}
      drop: {type: dropout, p: 0.1}
      rnn:
        type: bidirectional
        forward_layer: {type: recurrent, cell: {type: gru, hidden_size: 128}}
  decoder:
    type: sequential
    layers:
      embed: {type: embedding, output_size: 64}
      drop: {type: dropout, p: 0.1}
      rnn: {type: recurrent, cell: {type: gru, hidden_size: 128}}
  attention:
    type: attention
    query: {type: linear, output_size: 64}
    key: {type: linear, output_size: 64, bias: false}
  head:
    type: sequential
    layers:
      mix: {type: linear, output_size: 128}
      activate: {type: tanh}
      logits: {type: linear}

scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_epochs: 15}
