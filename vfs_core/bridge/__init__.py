"""A `Filesystem` behind the interfaces of other libraries."""
