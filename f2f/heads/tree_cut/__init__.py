"""The tree cut of Silberman, Sontag and Fergus (2014)."""
