# Points drawn at random, none of them twice.
sampler: random
prune: true
