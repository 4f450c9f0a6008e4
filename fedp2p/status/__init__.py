"""What a peer shows: JSON, Prometheus metrics and the dashboard."""
