"""One filesystem API over local disk, memory and S3, with revisions, views and undo."""
