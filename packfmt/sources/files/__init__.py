"""Folders and archives, and what their files are."""
