# Chunking on CoNLL-2000, from words, their parts of speech and their character n-grams.
defaults: [tagging, _self_]

data: {dataset: conll2000, feature_columns: [1]}
