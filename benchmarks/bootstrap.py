"""1,000 bootstrap draws of patients, of AUC and PR AUC, on one core: Forewarn against a scikit-learn loop.

python benchmarks/bootstrap.py
"""

import os

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from forewarn_models.statistics.bootstrap import DRAWS, Sample
from forewarn_models.statistics.ranking import ranking
from repeat_exams import Exams, repeat_exams
from timing import interleaved, machine


def loop(exams: Exams) -> object:
    rng, count, draws = np.random.default_rng(0), exams.patients.max() + 1, []
    for _ in range(DRAWS):
        times_drawn = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = np.repeat(np.arange(len(exams.risks)), times_drawn[exams.patients])
        events, risks = exams.events[rows], exams.risks[rows]
        draws.append((roc_auc_score(events, risks), average_precision_score(events, risks)))
    return np.quantile(draws, [0.025, 0.975], axis=0)


def forewarn(exams: Exams) -> object:
    return ranking(Sample.of(exams.patients), exams.risks, exams.events)


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print(machine())
    rng = np.random.default_rng()
    for size, repeats in ((1000, 3), (100_000, 1)):
        inputs = [repeat_exams(rng, 200), *(repeat_exams(rng, size) for _ in range(repeats))]
        slow, quick = interleaved({"loop": loop, "forewarn": forewarn}, inputs).values()
        print(f"{size:7,} exams: scikit-learn {slow:6.2f} s, Forewarn {quick:.3f} s, {slow / quick:.0f}x")


if __name__ == "__main__":
    main()
