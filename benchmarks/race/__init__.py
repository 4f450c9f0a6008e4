"""fedp2p beside Flower, p2pfl and SetFit."""
