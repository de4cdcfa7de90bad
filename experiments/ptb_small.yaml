# The small LSTM of Zaremba et al. (2014) on the Penn Treebank; published test perplexity 115.9.
defaults: [rnnlab, {data: text}, {task: language_model}, _self_]

data: {dataset: ptb, level: word, batch_size: 20, unroll: 20, eval_batch_size: 1}
task: {length: 60}

model:
  type: sequential
  initialize: uniform(-0.1, 0.1)
  layers:
    embed: {type: embedding, output_size: 200}
    rnn:
      type: recurrent
      cell:
        type: multi_rnn_cell
        cells:
          lower: &lstm  # with one bias; `type: lstm` has PyTorch's two, which learn twice as fast
            type: graph_cell
            state: {h: 200, c: 200}
            layers:
              gates: {type: linear, output_size: 800}
            nodes:
              i, f, g, o: split(gates(concat(x, h)), 4)
              c_new: sigmoid(f) * c + sigmoid(i) * tanh(g)
              h_new: sigmoid(o) * tanh(c_new)
            next: {h: h_new, c: c_new}
            outputs: h_new
          upper: *lstm
    head: {type: vecs_to_vecs, module: {type: linear}}

# The recipe sums the loss over the steps of a window, at a rate of 1 with the norm clipped at 5.
# rnnlab takes the mean, so the rate is multiplied by data.unroll and the norm divided by it.
optimizer: {type: sgd, lr: 20}
trainer: {max_epochs: 13, gradient_clip_val: 0.25, log_every_n_steps: 200}
scheduler:
  type: sequential_lr
  milestones: [3]  # epochs count from 0, and the decay's first is still at the full rate
  schedulers:
    hold: {type: constant_lr, factor: 1.0}
    decay: {type: exponential_lr, gamma: 0.5}
