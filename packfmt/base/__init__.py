"""Errors, text, hashes and the machine's limits, which every other part uses."""
