"""Readers that turn files of each supported format into tables of cells."""
