"""Text files as people save them. One engine finds the header and the types of tables and label lists alike."""
