"""Walking a tree and matching its lines, a page at a time."""
