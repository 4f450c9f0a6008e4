"""What two peers' terms say of their plans."""

import msgspec

from fedp2p.config.option import as_key
from fedp2p.config.plan import ENCODER_SETTINGS, READING, TEXT_SETTINGS, Plan, settle, shared_fields
from fedp2p.errors import BadInput
from fedp2p.network.mesh.frames import Terms
from fedp2p.protocol.membership.identity import why_apart


def plan_of(terms: Terms) -> Plan:
    try:
        return settle(msgspec.convert({"model": f"(a folder of {terms.issuer})", **terms.plan}, Plan))
    except (msgspec.ValidationError, BadInput) as error:
        raise BadInput(f"the federation's plan can't be used ({error}): install the same fedp2p") from error


def fields_of(terms: Terms) -> dict[str, str]:
    """Raises `BadInput`."""
    return shared_fields(plan_of(terms), terms.model_digest, terms.reading_digest)


def objection(own: Terms, theirs: Terms) -> str:
    """Why the two can't train together, if they can't. Raises `BadInput`."""
    here, there = fields_of(own), fields_of(theirs)
    if here["task"] != there["task"] and (plan_of(own).from_a_file or plan_of(theirs).from_a_file):
        there |= {
            key: here.get(key, "unset") for key in map(as_key, (*TEXT_SETTINGS, READING))
        }  # these follow
    if here["model"] != there["model"]:
        there |= {
            key: here[key] for key in map(as_key, (*ENCODER_SETTINGS, READING)) if key in here
        }  # these follow
        here["model"], there["model"] = (
            f"{plan_of(one).model} ({one.model_digest})" for one in (own, theirs)
        )
    return why_apart(here, own.lineage, there, theirs.lineage)
