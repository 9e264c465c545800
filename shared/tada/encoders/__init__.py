"""From pixels to features: backbones, devices and the feature cache."""
