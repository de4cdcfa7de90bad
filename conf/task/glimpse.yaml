type: glimpse
