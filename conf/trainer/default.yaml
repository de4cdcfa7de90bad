# Any argument of Lightning's Trainer. With no max_epochs, max_steps or max_time: 10 epochs.
accelerator: auto
devices: 1
gradient_clip_val: 1.0
log_every_n_steps: 20
num_sanity_val_steps: 0
enable_model_summary: false
inference_mode: false
