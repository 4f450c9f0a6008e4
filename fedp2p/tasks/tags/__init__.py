"""Several labels a text, here called tags: their solved head, their scores and their thresholds."""
