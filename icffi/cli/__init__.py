"""The icffi command."""
