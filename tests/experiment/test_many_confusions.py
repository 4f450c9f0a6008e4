from types import SimpleNamespace

from fedp2p.config.plan import FEW_LABELS
from fedp2p.data.dataset import Dataset
from fedp2p.experiment.cell import _always, _score
from fedp2p.experiment.job import Result
from fedp2p.experiment.report.groups import CellGroup


def test_with_many_labels_confusions_are_listed_and_summed_over_peers_and_seeds():
    labels = [f"topic {k:03}" for k in range(FEW_LABELS + 1)]
    test = Dataset(["a text"] * 4, [labels[7]] * 3 + [labels[0]])
    job = SimpleNamespace(rows=Dataset([], labels), test=test)
    score = _score(job, [_always((labels[0],), test), _always((labels[7],), test)])
    group = CellGroup("alone", {}, [(None, Result(test=score))] * 2)
    assert (score.accuracy, score.confusion) == (0.5, [])
    assert group.commonest_confusions == [((labels[7], labels[0]), 6), ((labels[0], labels[7]), 2)]
