"""Races of single kernels."""
