"""Executors that run workers: local processes or a Dask cluster."""
