"""A site's folder: its settings, models and results."""
