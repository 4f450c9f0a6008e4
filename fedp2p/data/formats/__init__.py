"""From a file to a table of text cells. One format to a file; `files.py` picks among them."""
