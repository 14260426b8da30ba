"""Reading true instance labels."""
