"""The demo: a procedural street world, and the whole product run on it."""
