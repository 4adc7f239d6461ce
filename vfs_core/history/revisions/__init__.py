"""Revisions: snapshots of the whole tree, in content-addressed storage."""
