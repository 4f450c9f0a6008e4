"""Who is here. Discovery only suggests addresses; heartbeats decide who lives."""
