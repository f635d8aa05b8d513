"""Checking, decoding and encoding pictures, and choosing crops and clips."""
