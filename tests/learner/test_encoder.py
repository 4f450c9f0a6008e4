import pytest
import torch
import transformers

from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.forward import ForwardPass, Packing
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.learner.encoder.tokens import TextReader, batches_by_length
from fedp2p.learner.encoder.weights import load_weights

TEXTS = ["Hi", "", "Café crème, s'il vous plaît 🙂", "We talked about rain for hours.", "snow " * 200]
POOLINGS = {
    "first": lambda states: states[0],
    "mean": lambda states: states.mean(0),
    "max": lambda states: states.amax(0),
    "minmax": lambda states: torch.cat([states.amin(0), states.amax(0)]),
}


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "mpnet", "pretrained"])
@torch.no_grad()
def test_packed_rows_equal_transformers_on_each_row_alone(family, folders, tiny_bert):
    folder = folders.get(family, tiny_bert)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, do_lower_case=True)
    stock = transformers.AutoModel.from_pretrained(folder)
    limit = 160 if family == "mpnet" else 64  # past the last of its distances
    inputs = [tokenizer(text, truncation=True, max_length=limit, return_tensors="pt") for text in TEXTS]
    states = [stock(**row).last_hidden_state[0] for row in inputs]

    rows = list(map(TextReader(FolderTokenizer.read(folder), limit).tokens, TEXTS))
    assert [row.tolist() for row in rows] == [row["input_ids"][0].tolist() for row in inputs]
    encoder = ForwardPass(Architecture.read(folder), load_weights(folder, None).tensors)
    for pooling, pool in POOLINGS.items():
        for chosen in ([0, 1, 2, 3, 4], [3, 3]):
            packing = Packing([len(rows[n]) for n in chosen], torch.device("cpu"))
            ours = encoder.pool(encoder.embed([rows[n] for n in chosen]), packing, 0, pooling)
            torch.testing.assert_close(
                ours, torch.stack([pool(states[n]) for n in chosen]), atol=1e-4, rtol=0
            )


@pytest.mark.parametrize("lengths", [[3, 7, 12], [5, 5], [16, 16], [30, 2]])
def test_spare_tokens_change_neither_outputs_nor_gradients(lengths, folders):
    folder, cpu = folders["bert"], torch.device("cpu")
    encoder = ForwardPass(Architecture.read(folder), load_weights(folder, None).tensors)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = Packing(lengths, cpu)
    assert rounded.tokens + rounded.spare == 32

    def outputs_and_gradient(packing):
        states = torch.randn(sum(lengths), 16, generator=torch.Generator().manual_seed(0), requires_grad=True)
        outputs = encoder.run(states, packing, range(4))
        return outputs, torch.autograd.grad(outputs[:, 0].sum(), states)

    torch.testing.assert_close(outputs_and_gradient(rounded), outputs_and_gradient(Packing(lengths, cpu)))


@pytest.mark.parametrize(
    ("lengths", "shape"), [([6] * 8 + [12] * 4 + [45], (3, 48)), ([14] * 4, (2, 32)), ([50, 50], (2, 64))]
)
def test_attention_takes_short_rows_together_and_keeps_them_apart(lengths, shape):
    bins, allowed = Packing(lengths, torch.device("cpu")).binned()
    assert (bins.rows, bins.longest) == shape
    assert allowed[:, 0].expand(-1, bins.longest, -1)[bins.real].sum() == sum(length**2 for length in lengths)
    assert allowed.any(dim=-1).all()  # or padding would become NaN, and spoil the adapters' gradients


def test_batches_group_similar_lengths_within_the_budget():
    batches = batches_by_length([9, 2, 30, 3, 5], max_tokens=10)
    assert [batch.tolist() for batch in batches] == [[1, 3, 4], [0], [2]]
