"""What an action is, what it receives and what it returns."""
