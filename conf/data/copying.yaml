type: copying
