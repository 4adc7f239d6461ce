"""Files as text: decoding, edits that keep every other byte, and diffs."""
