# A character-level language model whose upper cell is given only as equations.
defaults: [rnnlab, {data: text}, {task: language_model}, _self_]

model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 64}
    rnn:
      type: recurrent
      cell:
        type: multi_rnn_cell
        cells:
          lower: {type: lstm, hidden_size: 128, layer_norm: true}
          upper:  # the minimal gated unit of Zhou et al. (2016)
            type: graph_cell
            state: {h: 128}
            layers:
              gate: {type: linear, output_size: 128}
              candidate: {type: linear, output_size: 128}
            nodes:
              f: sigmoid(gate(concat(x, h)))
              n: tanh(candidate(concat(x, f * h)))
              h_new: (1 - f) * h + f * n
            next: {h: h_new}
            outputs: h_new
    head: {type: vecs_to_vecs, module: {type: linear}}

optimizer: {lr: 0.006, weight_decay: 0.1}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 3000, val_check_interval: 500}
