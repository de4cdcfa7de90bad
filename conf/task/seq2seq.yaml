type: seq2seq
