# Optuna's tree-structured Parzen estimator: each point is drawn from near the best so far.
sampler: tpe
prune: true
