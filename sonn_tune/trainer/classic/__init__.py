"""Layers of classic growth."""
