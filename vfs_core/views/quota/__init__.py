"""Quotas that hold across processes. `account.py` explains how."""

from vfs_core.views.quota.amounts import measure, measure_history
from vfs_core.views.quota.view import Quota, limit_files, limit_history

__all__ = ["Quota", "limit_files", "limit_history", "measure", "measure_history"]
