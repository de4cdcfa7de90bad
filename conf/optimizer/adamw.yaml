type: adamw
lr: 0.003
