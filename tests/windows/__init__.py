"""Tests of folders on Windows. `run` runs them under Wine, and elsewhere they are not collected."""
