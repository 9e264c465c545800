"""A file for each loader. Its name is the loader's, and its ``ENCODER`` is the class."""
