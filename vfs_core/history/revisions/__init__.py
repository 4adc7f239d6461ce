"""Revisions: whole trees, stored once by content."""
