"""What one label and several tags share: a head on the encoder's features, solved and then tuned."""
