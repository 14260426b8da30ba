"""Where work runs: the hardware, the one Ray start-up, the workers and the console."""
