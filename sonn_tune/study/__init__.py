"""Runs a study: from a table to the files in the output directory."""
