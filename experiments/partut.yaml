# Universal parts of speech on UD English-ParTUT, from words and their character n-grams.
defaults: [tagging, _self_]

data: {dataset: ud_english_partut}
