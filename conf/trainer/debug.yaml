# A few steps, each one logged, stopping at the operation that makes a NaN gradient.
defaults: [default, _self_]

max_steps: 5
limit_val_batches: 2
limit_test_batches: 2
log_every_n_steps: 1
detect_anomaly: true
