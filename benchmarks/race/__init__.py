"""fedp2p beside Flower and p2pfl."""
