"""Persistence of a study in a SQL database."""
