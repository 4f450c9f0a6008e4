"""What status says about privacy. It claims no more than has held for every term of this run."""

from fedp2p.protocol.budget import DELTA
from fedp2p.protocol.exposure import Cover
from fedp2p.protocol.masks import FEWEST_TO_MASK
from fedp2p.protocol.node import Node
from fedp2p.status.report import Privacy

OPEN = (
    "This federation is open: anyone who can reach it can join, read its traffic and take the model. "
    "Close it with `fedp2p key create`"
)


def privacy_of(node: Node, closed: bool) -> Privacy:
    plan, budget, run = node.context.plan, node.context.source.budget, node.context.chain.position.run
    masked = node.contributor.exposure.masked(run) if node.contributor else None
    cover = node.contributor.exposure.cover(run) if node.contributor else Cover()
    notes = ["Only holders of the federation key can join, and traffic is encrypted" if closed else OPEN]
    if not node.context.table.me.has_data:
        notes.append("This peer has no rows, and sends no update")
    elif plan.mode == "gossip":
        notes.append("Gossip partners see this peer's updates")
    elif not plan.masks_possible:
        notes.append("The aggregator sees this peer's updates: masks are off under this plan")
    elif masked is None:
        notes.append("This peer has sent no update in this run")
    elif masked:
        among = (
            f", with at least {cover.members} other members, who hold {cover.rows} rows"
            if cover.members
            else ""
        )
        notes.append(f"The aggregator saw this peer's updates only in sums{among}")
        notes.append("A label that only this peer holds is not hidden")
    else:
        notes.append(f"Some sums had fewer than {FEWEST_TO_MASK} members, where masks can hide nothing")
    if budget:
        notes.append(
            "Noise bounds what anything sent can tell about one row. Label names and row counts are public"
        )
    return Privacy(
        closed=closed,
        masked=bool(masked),
        epsilon=budget.epsilon_spent if budget else None,
        epsilon_limit=plan.epsilon,
        delta=DELTA if budget else None,
        hidden_among=cover.members,
        hiding_rows=cover.rows,
        notes=tuple(f"{note}." for note in notes),
    )
