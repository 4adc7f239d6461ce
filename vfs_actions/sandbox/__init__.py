"""Running a command on a checkout of a filesystem, confined and within limits."""
