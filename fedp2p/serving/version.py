"""A state folder's model, run on torch in this process."""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from fedp2p.algorithms.model import Floats, Model
from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.classifier import Classifier
from fedp2p.learner.encoder.tokens import batches_by_length


class VersionRunner:
    def __init__(self, classifier: Classifier, model: Model) -> None:
        self.classifier, self.model = classifier, model
        self._parameters = classifier.parameters(model)
        self._lock = Lock()  # on the general path, a pass swaps weights into a shared module

    def probabilities(self, texts: Sequence[str]) -> Floats:
        classifier, parameters = self.classifier, self._parameters
        rows = [classifier.reader.tokens(text) for text in texts]
        outputs = np.empty((len(rows), len(self.model.labels) + 1), np.float32)
        batches = batches_by_length([len(row) for row in rows], BATCH_TOKENS[classifier.device.type])
        with self._lock:
            for positions in batches:
                features = classifier.features(parameters, [rows[at] for at in positions], afresh=True)
                outputs[positions] = classifier.outputs(parameters, features).cpu().numpy()
        return self.model.calibration.scores(outputs)
