seed: 0
backend: eager
plugins: []
data:
  type: text
  max_vocabulary_size: 20
task:
  type: language_model
model:
  type: sequential
  layers:
    embed:
      type: embedding
      output_size: 3
    rnn:
      type: recurrent
      cell:
        type: multi_rnn_cell
        cells:
          lower:
            type: lstm
            hidden_size: 4
            layer_norm: true
          upper:
            type: graph_cell
            state:
              h: 4
            layers:
              gate:
                type: linear
                output_size: 4
              candidate:
                type: linear
                output_size: 4
            nodes:
              f: sigmoid(gate(concat(x, h)))
              'n': tanh(candidate(concat(x, f * h)))
              h_new: (1 - f) * h + f * n
            next:
              h: h_new
            outputs: h_new
    head:
      type: vecs_to_vecs
      module:
        type: linear
optimizer:
  type: sgd
  lr: 1.0
scheduler:
  type: cosine_annealing_lr
  interval: step
early_stopping: null
trainer:
  accelerator: auto
  devices: 1
  gradient_clip_val: 1.0
  log_every_n_steps: 20
  num_sanity_val_steps: 0
  enable_model_summary: false
  inference_mode: false
  max_steps: 40
  val_check_interval: 40
