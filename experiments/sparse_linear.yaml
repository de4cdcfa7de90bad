# Logistic or linear regression on a LIBSVM or Vowpal Wabbit file.
defaults: [rnnlab, {data: sparse}, {task: supervised}, _self_]

model: {type: index_linear, init: zeros}

optimizer: {type: adagrad, lr: 0.5}
early_stopping: {patience: 5}
trainer: {max_epochs: 20, gradient_clip_val: null}
