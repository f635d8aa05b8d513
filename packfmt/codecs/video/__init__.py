"""Video: decoding source files, and storing frames as images or as H.264."""
