"""Training a run: the trainers, which never see the detector's head, and then a stage that does."""
