"""Choosing the images most worth labelling, and the local page on which a person labels them."""
