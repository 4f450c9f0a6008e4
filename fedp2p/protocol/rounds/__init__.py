"""One member announces a sum, and the others give their terms. A round is `Aggregator._round`."""
