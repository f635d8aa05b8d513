"""Each kind of input that `build` takes."""
