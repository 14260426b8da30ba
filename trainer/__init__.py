"""Forecasting models and their training, one independent trainer a pyramid level."""
