"""Amazon S3, and servers that speak its API. boto3 is imported only when a store is opened."""

from vfs_core.adapters.s3.adapter import S3Adapter

__all__ = ["S3Adapter"]
