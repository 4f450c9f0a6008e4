"""Which of a run's scored models is served."""

from dataclasses import replace

import pytest
from msgspec import structs

from fedp2p.plan import Plan
from fedp2p.plug_in import strategy_for
from fedp2p.protocol.transitions import Rules
from tests.storage.made_up import checkpoint


@pytest.mark.parametrize(
    ("later_scores", "served"),
    [
        pytest.param([(0.39, 0.79)], 1, id="within the noise"),
        pytest.param([(0.50, 0.81)], 0, id="clearly worse in loss"),
        pytest.param([(0.40, 0.65)], 0, id="clearly worse in macro-F1"),
        pytest.param([(0.50, 0.83)], 1, id="worse in loss alone"),
        pytest.param([(0.36, 0.70)], 1, id="worse in macro-F1 alone"),
        pytest.param([(0.38, 0.79), (0.39, 0.76)], 1, id="small falls that add up"),
        pytest.param([(0.60, 0.45), (0.35, 0.83)], 2, id="a recovery"),
    ],
)
def test_the_newest_model_is_served_unless_it_is_clearly_worse(later_scores, served):
    rules = Rules(Plan(), strategy_for(Plan(), None))
    state, models = replace(checkpoint(1).state, served=None), []
    for loss, macro_f1 in [(0.37, 0.82), *later_scores]:
        models.append(state.model.with_values(state.model.values + 1))
        metrics = structs.replace(state.progress.latest, loss=loss, macro_f1=macro_f1)
        state = rules.scored(replace(state, model=models[-1]), metrics, "scorers")
    assert state.served is models[served]
