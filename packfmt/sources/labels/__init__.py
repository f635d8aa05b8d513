"""Where the labels of pictures and videos come from."""
