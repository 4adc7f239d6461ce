"""Helpers that depend on no store: argument checks, threads, readers and lazy imports."""
