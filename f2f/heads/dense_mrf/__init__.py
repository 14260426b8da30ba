"""The densely connected MRF of Zhang, Fidler and Urtasun (2016)."""
