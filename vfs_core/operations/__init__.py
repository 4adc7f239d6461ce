"""Logic that works on any adapter: links, files, handles, trees, `apply` and mirror."""
