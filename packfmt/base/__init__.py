"""Errors, text and hashes that every other part uses."""
