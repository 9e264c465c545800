"""One label for a bag of tiles, such as a slide or a patient, of which few may show it."""
