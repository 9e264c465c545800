"""Putting a site's model to use."""
