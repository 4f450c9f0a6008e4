#!/usr/bin/env bash
# Three real peers on this machine train on the built-in tickets, each holding one label only.
# Then the shared model labels two new ones. Arguments go to `fedp2p demo`.
set -euo pipefail

fedp2p demo --peers 3 --split one-class "$@"
fedp2p predict "I was charged twice for the same order" "The app closes as soon as I open it"
