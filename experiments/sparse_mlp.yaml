# A network with two hidden layers on a LIBSVM or Vowpal Wabbit file.
defaults: [rnnlab, {data: sparse}, {task: supervised}, _self_]

model:
  type: sequential
  layers:
    features: {type: index_linear, output_size: 64}
    activate: {type: relu}
    drop: {type: dropout, p: 0.2}
    hidden: {type: linear, output_size: 64}
    activate_hidden: {type: relu}
    head: {type: linear}

early_stopping: {patience: 3}
trainer: {max_epochs: 20}
