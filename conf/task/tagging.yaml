type: tagging
