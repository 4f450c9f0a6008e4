"""Picks Flower's strategy and rates on rows cut from the training file. Needs root.

    python -m benchmarks.race.tuning DATA_DIR

It starts no trial that would pass the limit. Run it again to go on. The race takes the best trial so far.
"""

import subprocess
from random import Random

from benchmarks.race.course import Course, course_parser
from benchmarks.race.rivals.settings import finished_trials, next_trial
from fedp2p.data.dataset import Dataset
from fedp2p.machine.resources import cores
from tests.harness.federation import scratch_folder

VALIDATION_SHARE = 0.1
TRIAL_STEPS = 40  # of each client


def cut(rows: Dataset) -> list[Dataset]:
    """Training rows, then validation rows."""
    order = Random(0).sample(range(len(rows.texts)), len(rows.texts))
    held = round(VALIDATION_SHARE * len(order))
    return [
        Dataset([rows.texts[row] for row in part], [rows.labels[row] for row in part])
        for part in (order[held:], order[:held])
    ]


def main() -> None:
    course = Course(course_parser(__doc__, limit_s=230).parse_args())
    course.enter_private_lan("benchmarks.race.tuning", ["flower"])
    if next_trial(finished_trials(course.name)):
        training, validation = cut(course.train)
        with scratch_folder() as folder:
            settings = {"course": course.name, "steps": TRIAL_STEPS}
            orders = course.orders(folder, course.shards(training), validation, settings=settings)
            subprocess.run(course.environment("flower").command("flower_trials", orders, cores()), check=True)
    accuracies = finished_trials(course.name)
    for setting in sorted(accuracies, key=accuracies.__getitem__, reverse=True):
        print(f"{100 * accuracies[setting]:.1f}  {setting}")
    untried = next_trial(accuracies)
    print(f"Run it again to try {untried}." if untried else "No neighbour of the first is better.")


if __name__ == "__main__":
    main()
