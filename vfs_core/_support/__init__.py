"""Helpers that know nothing of stores: argument checks, threads, readers and lazy imports."""
