"""How peers agree. Transport, store, randomness and learner are handed in; the event loop is the clock."""
