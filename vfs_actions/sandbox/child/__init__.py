"""Code for the supervisor, a separate Python process between the host and each command.

It starts for every command, so it imports little, and only from the standard library.
"""
