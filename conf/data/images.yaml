type: images
