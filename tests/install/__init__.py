"""Installing outside the checkout. `python -m tests.install` tries every extra."""
