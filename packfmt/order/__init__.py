"""The released order: which record comes when. It is arithmetic, and golden tests hold it.

Saved states depend on every constant here. They look like tuning, but none may change.
"""
