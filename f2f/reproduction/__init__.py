"""The experiments of Luc et al. (2018), from one command."""
