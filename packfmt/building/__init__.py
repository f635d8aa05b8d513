"""`build`: from files as people have them to a pack."""
