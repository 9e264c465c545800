"""What both sides say about a federation of two sites."""

COST = (
    "In a sum of two, each site can work out the other's update from the shared model, and the "
    "coordinator can learn both with the help of either. Images still never leave."
)

HOW = f"For a pilot of two, both sites set `privacy.min_sites: 2` in their config.yaml. {COST}"
