"""Reads tables, turns them into numbers and splits their rows."""
