"""A trained model as a folder that loads without fedp2p, with its card, and running such a folder."""
