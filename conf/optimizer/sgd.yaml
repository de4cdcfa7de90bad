type: sgd
lr: 1.0
