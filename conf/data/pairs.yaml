type: pairs
