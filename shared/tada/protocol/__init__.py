"""What the coordinator and the sites say to each other, and the secure sum of their vectors."""
