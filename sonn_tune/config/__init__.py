"""Validated settings, each declared once."""
