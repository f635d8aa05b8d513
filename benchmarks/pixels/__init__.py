"""Images that are no baseline JPEGs, cropped to uint8 tensors. Each module has one library's way for each work."""

BATCH = 16
