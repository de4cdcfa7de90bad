# Classifies small images from four glimpses, and learns by REINFORCE where to take them.
defaults: [rnnlab, {data: images}, {task: glimpse}, _self_]

model:
  type: glimpse_network
  glimpses: 4
  random_glimpses: false
  sensor: {type: glimpse_sensor}
  features:
    type: sequential
    layers:
      hidden: {type: linear, output_size: 128}
      activate: {type: relu}
  core: {type: gru, hidden_size: 64}
  locator: {type: linear, output_size: 2}
  head: {type: linear}

optimizer: {lr: 0.005}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_epochs: 50}
