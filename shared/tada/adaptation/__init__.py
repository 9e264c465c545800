"""What a site does with a package and its own images."""
