"""What users do, by design or by mistake: they mistype labels, erase rows, cut files and restore backups."""

import asyncio
from collections.abc import Sequence
from random import Random

from msgspec import structs

from fedp2p.privacy.cover import FEWEST_ROWS, covers
from fedp2p.storage.commands import Order
from fedp2p.storage.table import ROWS
from tests.harness.machine import Machine
from tests.harness.referee import Violation
from tests.harness.toy import ERASED_LABEL, ToyLearner
from tests.harness.world import World

MISHAPS = RETRAIN, ERASURE, STRAY_LABEL, RARE_LABEL, SHRUNKEN_FILE, RESTORED_BACKUP = (
    "retrain",
    "erasure",
    "stray label",
    "rare label",
    "shrunken file",
    "restored backup",
)
RARITIES = KEPT_OUT, SECOND_HOLDER = "label that is kept out", "second holder of a rare label"
RECOVERY_S = 600.0
ERASED_ROWS = 2  # the first of their file
QUIET_S = 5.0  # in which a run that is not due would have started


class Users:
    def __init__(self, world: World, machines: Sequence[Machine], seed: int) -> None:
        """Before any host starts."""
        self._world, self._machines, self._faults = world, machines, world.network.faults
        self._random = random = Random(f"users {seed}")
        self._holder = random.choice([machine for machine in machines if machine.on_file])
        self._erases = random.random() < 0.15 and not world.plan.private  # budgets allow no second version
        rows = self._rows
        rows.has_rows_to_erase = self._erases
        if len(rows.holdings.schema) > 1:  # or its labels would look like a list of its own
            if self._erases and random.random() < 0.5:
                rows.mistype(0, ERASED_LABEL)
            for kind, count in [(STRAY_LABEL, 1), (RARE_LABEL, 3)]:
                if random.random() < 0.3 and len(rows.tags) >= 20:
                    for row in range(count):
                        rows.mistype(-count - row, kind)
                    self._faults[kind] += 1
        if not world.plan.private and (random := Random(f"rarities {seed}")).random() < 0.4:
            self._declare_rare_labels(random)

    def _declare_rare_labels(self, random: Random) -> None:
        """In the other storms every label goes in, as where the plan names them."""
        learners = [one.on_file for one in self._machines if isinstance(one.on_file, ToyLearner)]
        roomy = [one for one in learners if len(one.holdings.schema) > 1 and len(one.tags) >= 20]
        for kind, holders in [(KEPT_OUT, 1), (SECOND_HOLDER, 2)]:
            if len(roomy) >= holders and random.random() < 0.7:
                for learner in random.sample(roomy, holders):
                    learner.mistype(ERASED_ROWS + holders, kind)
                self._faults[kind] += 1
        for learner in learners:
            learner.declare_rare_labels()

    @property
    def _rows(self) -> ToyLearner:
        assert isinstance(self._holder.on_file, ToyLearner)
        return self._holder.on_file

    async def retrain(self, earliest_s: float, latest_s: float) -> None:
        await asyncio.sleep(self._random.uniform(earliest_s, latest_s))
        if self._erases and self._can_spare(ERASED_ROWS):
            self._holder.on_file = self._rows.with_rows(range(ERASED_ROWS, len(self._rows.tags)))
            self._rows.has_rows_to_erase, self._holder.has_erased_rows = False, True
            self._holder.order(Order(erase=True))
            self._faults[ERASURE] += 1
        elif self._random.random() < 0.2 and not self._world.plan.private:
            self._random.choice(self._machines).order(Order())
            self._faults[RETRAIN] += 1

    async def afterwards(self) -> None:
        """For a federation that has finished a version."""
        draw = self._random.random()
        if self._world.plan.private:
            await self._restore_a_ledger() if draw < 0.5 else None
        elif draw < 0.1:
            await self._restore_a_backup()
        elif draw < 0.2:
            await self._cut_a_file()

    async def settle(self) -> None:
        """A member whose fault is over still sits out until its next trial."""
        world = self._world
        try:
            await world.until(
                lambda: (
                    world.settled_apart
                    and not any(host.node.me.excuse == "faulty" for host in world.running)
                    and all(machine.is_idle for machine in self._machines)
                ),
                RECOVERY_S,
            )
        except TimeoutError as error:
            raise Violation(f"training did not end in agreement: {error}") from error

    async def _settle_again(self) -> None:
        await asyncio.sleep(QUIET_S)
        await self.settle()

    async def _restore_a_backup(self) -> None:
        machine = self._holder
        machine.order(Order(erase=True))
        await (self._settle_again() if self._random.random() < 0.5 else asyncio.sleep(0.3))
        backup = machine.back_up(machine.path.with_name("backup"))
        await self._settle_again()
        machine.order(Order())
        await self._settle_again()
        machine.restore(backup)
        self._faults[RESTORED_BACKUP] += 1
        await self._settle_again()

    async def _restore_a_ledger(self) -> None:
        machine, plan = self._holder, self._world.plan
        assert plan.epsilon is not None
        backup = machine.back_up(machine.path.with_name("backup"))
        for one in self._machines:
            one.host.plan = structs.replace(plan, epsilon=2 * plan.epsilon)
            one.restart()
        machine.order(Order())
        await self._settle_again()
        spent = machine.host.node.epsilon_spent or 0
        machine.restore(backup)
        self._faults[RESTORED_BACKUP] += 1
        await self._settle_again()
        if (reported := machine.host.node.epsilon_spent or 0) < spent:
            raise Violation(f"{machine.host.name} has spent ε = {spent:.2f}, and reports {reported:.2f}")

    async def _cut_a_file(self) -> None:
        machine, whole = self._holder, self._rows
        kept = max(2, len(whole.tags) // 4)
        may_stay_cut = self._can_spare(len(whole.tags) - kept)
        machine.on_file = cut = whole.with_rows(range(kept))
        if is_unnoticed := may_stay_cut and self._random.random() < 0.3:  # as in a new state folder
            (machine.path / ROWS.name).unlink()
        machine.restart()
        self._faults[SHRUNKEN_FILE] += 1
        await self._settle_again()
        if cut.uses and not is_unnoticed:
            raise Violation(f"{machine.host.name} gave the rows of a shrunken file, unconfirmed")
        stays_cut = may_stay_cut and self._random.random() < 0.5
        machine.on_file = cut if stays_cut else whole.with_rows(range(len(whole.tags)))
        machine.order(Order(fewer_rows=stays_cut))
        await self._settle_again()

    def _can_spare(self, rows: int) -> bool:
        """A run with too few rows for cover rightly waits for good, or goes on without the small members."""
        plan, left = self._world.plan, _surely_given(self._rows) - rows
        if plan.masking == "required":
            return left >= 9
        others = [
            _surely_given(one.on_file) for one in self._machines if one.on_file and one is not self._holder
        ]
        return left >= FEWEST_ROWS or (plan.masks_possible and covers([left, *others]))


def _surely_given(learner: ToyLearner) -> int:
    return len(learner.tags) - sum(rows for rows, _ in learner.holdings.rare.values())
