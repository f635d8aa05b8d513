"""Turning records into a published pack: the Writer, shuffling, shards and copies."""
