"""Two peers in one script, each with half of the built-in sample: python examples/peer.py"""

import csv
from importlib.resources import files
from tempfile import TemporaryDirectory

import fedp2p

with (files("fedp2p.data") / "tickets-train.csv").open(encoding="utf-8") as file:
    rows = [(row["text"], row["label"]) for row in csv.DictReader(file)]

# On loopback, a peer looks for nobody on the network. Port 0 takes a free one.
# Peers of one user and machine need no yes; others are admitted with `accept`.
local = {"listen": "127.0.0.1:0", "status": "127.0.0.1:0", "min_peers": 2}

with (
    TemporaryDirectory() as folder,
    fedp2p.start_peer(rows[::2], name="north", state_dir=f"{folder}/north", **local) as north,
):
    address = north.status()["members"][0]["address"]
    with fedp2p.start_peer(rows[1::2], name="south", state_dir=f"{folder}/south", join=address, **local):
        print("Watch at", north.url)
        model = north.wait()
print(model.predict(["I was charged twice for one order."]))
