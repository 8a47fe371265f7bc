"""Measurements of GPU code that need no GPU."""
