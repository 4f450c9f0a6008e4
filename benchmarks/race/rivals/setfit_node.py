"""SetFit on the pooled rows. Each model is timed as if the run had been planned to end with it."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from setfit import SetFitModel, Trainer, TrainingArguments
from setfit.losses import SupConLoss
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import TrainerCallback

from benchmarks.race.rivals.encoder import ATTENTION, NO_DROPOUT, precision
from benchmarks.race.rivals.orders import Orders, given_orders, rate_share, read_rows

LOSSES = {"supcon": (SupConLoss, 32), "cosine": (CosineSimilarityLoss, 16)}  # 32 texts a step, or 16 pairs
CHECKPOINTS = (0.2, 0.5, 1.0)  # shares of the contrastive steps' time
WARM_UP_STEPS = 10
ENCODED_ROWS = 64
INVERSE_PENALTIES = [0.03, 0.1, 0.3]


class Checkpoints(TrainerCallback):
    """Fits and scores a head now and then, and sets the rate by the time that is left."""

    def __init__(self, orders: Orders, model: SetFitModel) -> None:
        self.texts, self.labels = read_rows(orders.shards[0])
        self._orders = orders
        self._model = model
        self._points: list[dict[str, float]] = []
        self._uncounted_s = 0.0
        self._head_s = 0.0
        self._steps_began = 0.0

    @property
    def on_target(self) -> bool:
        return self._points[-1]["accuracy"] >= self._orders.target

    def add(self, steps: int) -> None:
        """As `SetFitModel.fit` does, which can't be given a batch size."""
        model, before = self._model, self._seconds
        vectors = model.encode(self.texts, ENCODED_ROWS)
        if not self._points:
            with self._uncounted():
                self._pick_penalty(vectors)
        model.model_head.fit(vectors, self.labels)
        self._head_s = self._seconds - before
        texts, truth = read_rows(self._orders.test)
        accuracy = float((model.predict(texts, ENCODED_ROWS, as_numpy=True) == truth).mean())
        self._points.append({"seconds": before + self._head_s, "round": steps, "accuracy": accuracy})
        (Path(self._orders.out) / "curve.json").write_text(json.dumps(self._points))
        self._uncounted_s += self._seconds - before  # no later model needs this head

    def on_train_begin(self, args, state, control, **_):
        self._steps_began = self._seconds

    def on_step_begin(self, args, state, control, optimizer, **_):
        share = min((state.global_step + 1) / WARM_UP_STEPS, rate_share(self._progress(state.global_step)))
        for group in optimizer.param_groups:
            group["lr"] = share * self._orders.settings["rate"]

    def on_step_end(self, args, state, control, **_):
        progress = self._progress(state.global_step)
        if progress >= CHECKPOINTS[len(self._points) - 1]:
            self.add(state.global_step)
            control.should_training_stop = self.on_target or progress >= 1

    @property
    def _seconds(self) -> float:
        return self._orders.seconds - self._uncounted_s

    def _progress(self, steps: int) -> float:
        """The steps end in time for the last head to be ready at the limit."""
        available = max(1.0, self._orders.limit_s - self._head_s - self._steps_began)
        return max((self._seconds - self._steps_began) / available, steps / self._orders.rounds)

    @contextmanager
    def _uncounted(self) -> Iterator[None]:
        began = time.time()
        yield
        self._uncounted_s += time.time() - began

    def _pick_penalty(self, vectors) -> None:
        head, split = self._model.model_head, ShuffleSplit(1, test_size=0.2, random_state=0)
        search = GridSearchCV(head, {"logisticregression__C": INVERSE_PENALTIES}, cv=split, refit=False)
        head.set_params(**search.fit(vectors, self.labels).best_params_)


def untrained_model(orders: Orders) -> SetFitModel:
    encoder = Transformer(
        orders.encoder,
        max_seq_length=orders.max_tokens,
        model_kwargs={"attn_implementation": ATTENTION},
        config_kwargs=NO_DROPOUT,
    )
    encoder.forward = precision()(encoder.forward)  # SetFit's own switch is for float16 on a GPU
    body = SentenceTransformer(modules=[encoder, Pooling(encoder.get_embedding_dimension(), "mean")])
    # The stock head is penalized far too much for vectors that lie close together.
    return SetFitModel(body, make_pipeline(StandardScaler(), LogisticRegression()))


def main() -> None:
    torch.set_flush_denormal(True)
    orders = given_orders()
    model = untrained_model(orders)
    checkpoints = Checkpoints(orders, model)
    checkpoints.add(steps=0)
    if checkpoints.on_target:
        return
    loss, batch_size = LOSSES[orders.settings["loss"]]
    arguments = TrainingArguments(
        batch_size=batch_size, max_steps=orders.rounds, loss=loss, save_strategy="no", report_to="none"
    )
    rows = Dataset.from_dict({"text": checkpoints.texts, "label": checkpoints.labels})
    trainer = Trainer(model, arguments, rows, callbacks=[checkpoints])
    if loss is SupConLoss:  # SetFit 1.2 means to set this, and without it the loss is NaN
        trainer.st_trainer.args.batch_sampler = "group_by_label"
    trainer.train_embeddings(checkpoints.texts, checkpoints.labels)


if __name__ == "__main__":
    main()
