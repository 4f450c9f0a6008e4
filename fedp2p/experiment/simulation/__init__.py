"""The real protocol in virtual time, over a seeded and faulty network. A seed replays exactly."""
