"""Shaping an answer for a model: pages, cursors, the size budget and hints."""
