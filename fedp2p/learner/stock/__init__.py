"""What transformers does with an encoder's folder: the general path, and the judge of the fast one."""
