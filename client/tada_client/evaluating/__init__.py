"""Scoring a site's models on any labelled data."""
