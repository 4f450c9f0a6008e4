"""What a classifier's learner can be asked, beside the calls of every `Learner`."""

from typing import Protocol

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.own.records import Company, OwnHeads


class ClassifierCalls(Protocol):
    def statistics(self, model: Classifier, wide: int = 0, secret: int | None = None) -> Doubles:
        """The sums that the head is solved from, with `wide` random features. `secret` weights the rows."""

    def gram_products(self, model: Classifier, wide: int, secret: int, probes: Floats) -> Doubles:
        """`probes` times the Gram matrix of those statistics."""

    def clipped_features(self, model: Classifier) -> Doubles:
        """The sum that `private_head.solve` needs. No training row moves it by more than 1 in L2."""

    def clipped_gradient(self, model: Classifier) -> Doubles:
        """The head's gradient summed over all training rows. No row moves it by more than 1 in L2."""

    def predict_test(self, model: Classifier, start: int = 0, stop: int | None = None) -> Floats:
        """Scores for the texts given to `prepare_test`, or for a slice of them."""

    def fit_alone(self, model: Classifier) -> Classifier:
        """A model of this peer's labels, with a zero body and a head solved from its rows alone."""

    def fit_own(self, model: Classifier, company: Company, is_wanted: bool) -> OwnHeads:
        """On a finished model. `is_wanted`: the own head will be served, whatever its labels are."""
