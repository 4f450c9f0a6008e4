"""A user's own torch module, loader, loss and scores, from a file that `--task` names."""
