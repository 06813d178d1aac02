"""What Python and C agree on. Needs no GPU."""
