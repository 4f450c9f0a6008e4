"""Finding entities: the spans of a text, each of a kind."""
