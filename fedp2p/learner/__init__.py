"""The encoder and all that trains on it. Torch runs in a child process."""
