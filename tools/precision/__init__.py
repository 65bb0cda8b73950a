"""Compares converted models with those of other converters: see docs/precision.md."""
