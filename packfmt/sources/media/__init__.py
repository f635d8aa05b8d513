"""Images and videos in a folder or an archive: which files make a record, and preparing those."""
