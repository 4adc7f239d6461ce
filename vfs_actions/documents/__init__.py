"""The text of documents and archives, and images that a model provider accepts."""
