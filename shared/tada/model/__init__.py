"""The network, the device that it runs on, and the cache of its features."""
