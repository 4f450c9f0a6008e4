"""A centre and scale for an encoder's vectors that come from fixed sentences, and from nobody's rows.

Raw vectors share a large common part and differ in scale from one encoder to the next. Standardized, they
suit a head that starts from zero, and private training can clip them to a constant bound.
"""

from dataclasses import dataclass

from torch import Tensor

SENTENCES = (
    "Thanks, that made my day!",
    "The parcel arrived late and the box was crushed.",
    "can't sleep again, so tired of this",
    "Shares fell 3% after the bank cut its forecast.",
    "How do I reset my password?",
    "lol that game last night was wild",
    "The patient reports mild pain in the left knee.",
    "I miss you so much",
    "Please send the signed form by Friday.",
    "Worst service ever. Never again!!",
    "A slow, tender film about two sisters and their father.",
    "anyone know a good place for lunch",
    "The council will vote on the new budget next week.",
    "happy birthday mum, love you",
    "Stir in the flour and bake for twenty minutes.",
    "why do people keep lying about this #fail",
    "We measured the effect in three samples of soil.",
    "not sure what to think, maybe tomorrow will be better",
    "The battery lasts all day and the screen is bright.",
    "@sam see you at the station at 6",
    "She opened the door and found the room empty.",
    "just got home from work",
    "The app crashes whenever I upload a photo.",
    "Keep going, you are nearly there.",
)


@dataclass(frozen=True, eq=False)
class Standardizer:
    centre: Tensor  # (pooled width,)
    scale: Tensor  # (pooled width,)

    @classmethod
    def of(cls, pooled: Tensor) -> "Standardizer":
        """From the pretrained encoder's vectors for `SENTENCES`."""
        variance = pooled.var(dim=0)
        # So few sentences give a rough variance, so each is pulled halfway to the typical one.
        return cls(pooled.mean(dim=0), ((variance + variance.median()) / 2 + 1e-12).rsqrt())

    def apply(self, pooled: Tensor) -> Tensor:
        return (pooled - self.centre) * self.scale
