"""What runs in the environments of the other systems, which lack fedp2p."""
