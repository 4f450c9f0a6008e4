from fedp2p.config.plan import Plan
from fedp2p.export.card import card_text
from fedp2p.export.manifest import ModelCard
from fedp2p.export.usage import stock_usage
from fedp2p.tasks.classifier.scores.calibration import Calibration
from tests.status.made_up import LABELS, noisy


def test_noisy_scores_have_their_margins_or_are_withheld():
    text = card_text(ModelCard("base", "ward", noisy()), Plan(), LABELS, stock_usage(Calibration()))
    assert "| This model | 84.0% ± 0.8 | withheld |" in text and "On 1,200 ± 11 rows" in text
