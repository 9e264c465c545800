"""Whole slides: their regions, tiles and annotations."""
