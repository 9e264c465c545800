"""A site's connection to its coordinator."""
