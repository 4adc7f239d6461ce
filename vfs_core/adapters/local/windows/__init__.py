"""The system calls that the local adapter makes, as Windows offers them.

`calls` has the signatures of `os`, and `acl` and `xattrs` those of their POSIX namesakes. A
descriptor here is a Windows handle. Every call into the system goes through `_support/nt.py`.
"""
