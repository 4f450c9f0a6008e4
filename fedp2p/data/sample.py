"""The built-in sample: support tickets in three labels, model-written and model-labelled."""

from pathlib import Path

SAMPLE_TRAIN = Path(__file__).with_name("tickets-train.csv")
SAMPLE_TEST = Path(__file__).with_name("tickets-test.csv")
