type: adding
