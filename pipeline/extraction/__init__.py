"""Running the backbone over clips and writing a store."""
