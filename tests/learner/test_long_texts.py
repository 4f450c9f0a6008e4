"""Prompts, and texts that pass the token limit."""

import numpy as np
import pytest
import torch

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.learner.encoder.tokens import TextReader
from fedp2p.learner.pieces import pool_pieces
from fedp2p.strategies.learner import Turn


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_prompt_is_read_as_if_it_were_written_before_the_text(family, folders):
    plain, prompted = (TextReader(FolderTokenizer.read(folders[family]), 16, one) for one in ("", "query: "))
    for text in ("More rain today!", "golf " * 40):
        assert prompted.tokens(text).tolist() == plain.tokens(f"query: {text}").tolist()


def test_a_prompt_that_leaves_no_room_is_refused(worker):
    with pytest.raises(BadInput, match="shorten --prompt, or raise --max-length"):
        worker(max_length=8, prompt="one two three four five six")


def test_every_piece_has_the_prompt_and_the_special_tokens(folders):
    reader = TextReader(FolderTokenizer.read(folders["bert"]), 5, "say", pieces=2)
    read = [reader.read(text) for text in ("a b c", "a b c d", "a b c d e")]
    assert reader.tokenizer.backend.decode(read[0][0], False) == "[CLS] say a b [SEP] [CLS] say c [SEP]"
    assert [(len(tokens), was_cut) for tokens, was_cut in read] == [(9, False), (10, False), (10, True)]


@pytest.mark.parametrize(("pieces", "long_rows"), [(1, 2), (2, 1), (3, 0)])
def test_rows_that_pass_the_limit_are_counted(pieces, long_rows, worker):
    texts = ["rain " * words for words in (6, 7, 13)]
    assert worker(max_length=8, pieces=pieces).prepare(texts, ["a", "b", "a"]).long_rows == long_rows


@pytest.mark.parametrize(
    ("pooling", "expected"), [("mean", [2.25, 4.5]), ("max", [3, 6]), ("minmax", [0, 6])]
)
def test_the_pieces_vectors_are_pooled(pooling, expected):
    rows = [np.array([3, 4, 6, 0]), np.array([7])]
    vectors = pool_pieces(
        rows,
        3,
        pooling,
        lambda pieces: torch.tensor([[one[0], one[-1]] for one in pieces], dtype=torch.float32),
    )
    assert vectors.tolist() == [expected, [7, 7]]


def test_training_and_the_cache_read_the_later_pieces_as_prediction_does(worker, trained):
    learner = worker(max_length=8, pieces=2, pooling="mean")
    model, gradients = trained(learner), []
    texts = ["rain " * 6 + end for end in ("golf", "cake")]
    learner.prepare_test(texts)
    np.testing.assert_allclose(learner.predict_test(model), learner.predict(model, texts), atol=0.005)
    for text in texts:
        learner.prepare([text], ["food"])
        gradients.append(learner.gradient(model, Turn(0, 0, 1))[: model.shape.body])
    assert not np.allclose(*gradients, atol=1e-3)
