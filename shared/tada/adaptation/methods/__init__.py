"""A file for each method. Its name is the method's, and its ``METHOD`` is the class."""
