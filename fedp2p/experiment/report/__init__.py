"""An experiment's results as one HTML file, and as CSV."""
