type: adam
lr: 0.003
