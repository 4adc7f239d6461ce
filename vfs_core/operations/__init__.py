"""What is written once over the adapter contract: links, files, listings, trees, transfers."""
