# SCAN's simple split (Lake and Baroni, 2018): from commands to actions.
defaults: [seq2seq, _self_]

data: {dataset: scan, batch_size: 64, val_fraction: 0.05}
trainer: {max_epochs: 20}
