"""One module for each group of commands. They import torch only when they run."""
