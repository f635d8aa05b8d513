"""Arrays: .npy, .npz and bare binary files."""
