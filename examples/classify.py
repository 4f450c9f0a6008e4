"""Route texts with a trained model: python examples/classify.py STATE_DIR_OR_EXPORT"""

import sys

import fedp2p

TEXTS = ["I was charged twice for one order.", "The courier left my parcel in the rain.", "asdf qwer"]

model = fedp2p.load(sys.argv[1])
for text, answer in zip(TEXTS, model.predict(TEXTS, top_k=2, min_score=0.8), strict=True):
    suggestions = " or ".join(candidate.label for candidate in answer.top or ())
    print(f"{text} -> {answer.label or f'ask a person (perhaps {suggestions})'}, {answer.score:.2f}")
