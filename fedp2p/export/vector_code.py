"""The part of a card's loader that gives a text's pooled vector, from `tokenizer` and `encoder`."""

from fedp2p.config.plan import Plan

POOLING_CODE = {
    "first": "states[0]",
    "mean": "states.mean(0)",
    "max": "states.amax(0)",
    "minmax": "torch.cat([states.amin(0), states.amax(0)])",
}
MEAN_OF_PIECES = "sum(len(ids) * one for ids, one in zip(pieces, vectors)) / sum(map(len, pieces))"
PIECES_CODE = {
    "first": MEAN_OF_PIECES,
    "mean": MEAN_OF_PIECES,
    "max": "vectors.amax(0)",
    "minmax": "torch.cat([vectors.amin(0).chunk(2)[0], vectors.amax(0).chunk(2)[1]])",
}
WHOLE = """\
def vector(text):
    states = encoder(**tokenizer(text, truncation=True, return_tensors="pt")).last_hidden_state[0]
    return {pooling}"""
IN_PIECES = """\
def piece_vector(ids):
    states = encoder(torch.tensor([ids])).last_hidden_state[0]
    return {pooling}


def vector(text):
    pieces = tokenizer([text], truncation=True, return_overflowing_tokens=True)["input_ids"][:{pieces}]
    vectors = torch.stack([piece_vector(ids) for ids in pieces])
    return {combination}"""


def vector_code(plan: Plan) -> str:
    """Defines `vector(text)`."""
    return (WHOLE if plan.pieces == 1 else IN_PIECES).format(
        pooling=POOLING_CODE[plan.pooling], pieces=plan.pieces, combination=PIECES_CODE[plan.pooling]
    )
