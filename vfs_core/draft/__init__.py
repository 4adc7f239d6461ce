"""Drafts: changes staged over a filesystem, to be reviewed and then applied or discarded."""
