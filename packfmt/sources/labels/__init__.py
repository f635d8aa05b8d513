"""Where the labels of images and videos come from."""
