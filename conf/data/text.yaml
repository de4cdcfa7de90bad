type: text
