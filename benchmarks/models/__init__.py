"""Races of whole networks."""
