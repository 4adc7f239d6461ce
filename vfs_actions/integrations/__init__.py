"""Hosts for the toolkit. Each module needs its own extra, so none is imported here."""
