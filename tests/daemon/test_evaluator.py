from types import SimpleNamespace

import pytest

from fedp2p.daemon.evaluator import Evaluator
from fedp2p.data.dataset import EVERY_TAG, Dataset
from fedp2p.model import Shape
from fedp2p.tasks.classifier.model import Classifier

TAGS = tuple(f"tag {number}" for number in range(20))


@pytest.mark.parametrize(
    ("multi_label", "used", "annotates", "warns"),
    [(True, 12, None, True), (True, 19, None, False), (True, 12, EVERY_TAG, False), (False, 12, None, False)],
)
def test_a_peer_is_told_when_its_rows_say_nothing_of_many_tags(multi_label, used, annotates, warns, tmp_path):
    state = SimpleNamespace(model=Classifier.blank(Shape(0, 1), TAGS, multi_label=multi_label))
    node = SimpleNamespace(state=state, me=SimpleNamespace(schema=TAGS[:used]))
    supervisor = SimpleNamespace(
        rows=SimpleNamespace(dataset=Dataset([], [], annotates=annotates, multi_label=multi_label))
    )
    assert Evaluator(node, supervisor, lambda: state, tmp_path, None).silent_tags == 8 * warns
