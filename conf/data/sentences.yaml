type: sentences
