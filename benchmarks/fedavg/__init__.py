"""FedAvg as a consortium would write it for NVIDIA FLARE: the other side of ``flare.py``."""
