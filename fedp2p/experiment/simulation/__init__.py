"""The real protocol in virtual time, over a seeded network. A seed replays exactly."""
