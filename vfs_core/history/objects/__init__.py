"""The object store: file contents and directories, compressed, in packs."""
