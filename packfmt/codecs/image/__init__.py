"""Image files: checking, storing and decoding them."""
