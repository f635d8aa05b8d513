"""Turning images into stored bytes, and stored bytes into pixels."""
