"""File actions for agents, over `vfs_core`."""
