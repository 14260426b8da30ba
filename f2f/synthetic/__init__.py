"""A procedural street world with exact labels."""
