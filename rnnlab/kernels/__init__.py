"""Native code: what runs below PyTorch, and the means to compile, cache and launch it."""
