"""Turning pictures into stored bytes, and stored bytes into pixels."""
