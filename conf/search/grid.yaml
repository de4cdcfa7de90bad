# Every combination, trained to its end. It is what -m does when no search is chosen.
sampler: grid
trials: null
prune: false
storage: null
