# Universal parts of speech on UD English-ParTUT, from words and their character n-grams.
defaults: [tagging, _self_]

# The set is small, so rare words are left to their spelling, and everything is regularised more.
data: {dataset: ud_english_partut, max_vocabulary_size: 1500, min_ngram: 1}
task: {ngram_dropout: 0.5}
model:
  layers:
    spell: {output_size: 128, std: 0.02}
    drop: {p: 0.5}
optimizer: {weight_decay: 0.2}
trainer: {max_epochs: 14}
