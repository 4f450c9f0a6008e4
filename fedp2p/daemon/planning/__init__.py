"""Where a plan's omitted flags come from: the state folder, the federation, the encoder or the defaults."""
