"""The released orders: which record comes when. They are arithmetic, and golden tests hold them.

Saved states depend on every constant here. They look like tuning, but none may change. An order that has to be
corrected gets a new version, and the old one stays so that a saved epoch can be finished.
"""
