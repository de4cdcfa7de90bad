type: classification
