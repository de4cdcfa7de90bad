type: adagrad
lr: 0.1
