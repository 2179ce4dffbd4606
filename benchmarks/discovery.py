"""Measure `analyze cluster` and `analyze pick` on real data, and their memory on a million simulated vectors.

    python benchmarks/discovery.py DATA [--work FOLDER] [--only cluster,pick,scale]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measuring import in_new_process, peak_gigabytes, run_checks, seconds
from publishing import embedded
from search import write_store
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score
from threadpoolctl import threadpool_limits

import skyembed
from analysis.discovery.pick import doubt_of, pick_rows
from analysis.search.space import SearchSpace
from analysis.search.whitening import whitener

# Each dataset with the options that it is embedded with.
SETS: list[tuple[str, dict[str, object]]] = [
    ("galaxy10", {}),
    ("galaxy10", {"adapt": True}),
    *(
        (name, options)
        for name in ("gz2", "planets", "mirabest")
        for options in ({"size": 112}, {"adapt": True})
    ),
]
BUDGETS = (10, 20, 40, 80, 160)
RANDOM_BUDGETS = (*BUDGETS, 320, 640)
ROUND = 20
DRAWS = 10
TEST_SHARE = 0.3
ROWS = 1_000_000
MOST_GIGABYTES = 4


def check_clusters(data: Path, work: Path) -> bool:
    """Compare the clusters with the classes. The baseline is k-means on the search vectors, ten times."""
    is_met = True
    for name, options in SETS:
        store = embedded(data, work, name, **options)
        ids, vectors = skyembed.open(store).embeddings()
        labels = pl.DataFrame({"id": ids}).join(
            skyembed.open(store).objects(), on="id", maintain_order="left"
        )["label"]
        k = labels.n_unique()
        by_seed = [KMeans(k, n_init=10, random_state=seed).fit_predict(vectors) for seed in range(10)]
        baseline = np.mean([adjusted_mutual_info_score(labels, clusters) for clusters in by_seed])
        tables = [skyembed.cluster(k=count, store=store) for count in (k, None)]
        given, chosen = (adjusted_mutual_info_score(table["label"], table["cluster"]) for table in tables)
        print(
            f"{name} {options}: AMI {given:.3f} with -k {k}, and {chosen:.3f} with the "
            f"{tables[1]['cluster'].max()} that are chosen. k-means has {baseline:.3f}.",
            flush=True,
        )
        is_met &= name != "galaxy10" or min(given, chosen) >= baseline
    return is_met


def check_picks(data: Path, work: Path) -> bool:
    """Find how many random labels give a probe the accuracy that picked ones do."""
    for name, options in SETS:
        store = embedded(data, work, name, **options)
        space = SearchSpace.open(store, None, None)
        y = skyembed.open(store).objects()["label"].to_numpy()
        x = space.read(np.arange(len(y)))[1]
        with threadpool_limits(1):  # scikit-learn is quicker so.
            draws = [learning_curves(space, whitener(x)(x), y, seed) for seed in range(DRAWS)]
        picked, random = (np.mean(curves, axis=0) for curves in zip(*draws, strict=True))
        equivalent = np.exp(np.interp(picked, np.maximum.accumulate(random), np.log(RANDOM_BUDGETS)))
        figures = (
            f"{budget}: {ours:.1%} against {theirs:.1%}, worth {worth:.0f}"
            for budget, ours, theirs, worth in zip(BUDGETS, picked, random, equivalent, strict=False)
        )
        print(f"{name} {options}: {'; '.join(figures)}", flush=True)
    return True


def learning_curves(
    space: SearchSpace, x: np.ndarray, y: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the test accuracy at each budget of picked labels, and at each budget of random ones.

    The first round of picks has no model. Each later one has the doubts of a probe on the labels so far.
    """
    rng = np.random.default_rng(seed)
    test, pool = np.split(rng.permutation(len(y)), [int(TEST_SHARE * len(y))])

    def probe(rows: np.ndarray) -> LogisticRegression:
        return LogisticRegression(C=30, max_iter=500).fit(x[rows], y[rows])

    def accuracy(rows: np.ndarray) -> float:
        return (
            probe(rows).score(x[test], y[test]) if len(set(y[rows])) > 1 else np.mean(y[test] == y[rows[0]])
        )

    picks = np.empty(0, int)
    while len(picks) < max(BUDGETS):
        doubt = doubt_of(pl.DataFrame(probe(picks).predict_proba(x)).get_columns()) if len(picks) else None
        picks = np.r_[picks, pick_rows(space, np.sort(pool), np.isin(np.arange(len(y)), picks), ROUND, doubt)]
    orders = [rng.permutation(pool) for _ in range(3)]
    random = [[accuracy(order[:budget]) for budget in RANDOM_BUDGETS] for order in orders]
    return np.array([accuracy(picks[:budget]) for budget in BUDGETS]), np.mean(random, axis=0)


def measure(job: str, store: Path) -> tuple[float, float]:
    """Run one job, and return the seconds taken and the process's peak memory in gigabytes."""
    jobs = {
        "cluster": partial(skyembed.cluster, store=store, out=store.with_suffix(".csv")),
        "pick": partial(skyembed.pick, n=100, store=store),
        "k-means": lambda: KMeans(10, n_init=1, random_state=0).fit(skyembed.open(store).embeddings()[1]),
    }
    return seconds(jobs[job]), peak_gigabytes()


def check_scale(data: Path, work: Path) -> bool:
    """Cluster a million imitations of galaxy10's vectors. The baseline is one start of k-means in memory."""
    store = work / f"simulated-{ROWS}.store"
    if not store.exists():
        in_new_process(
            write_store, skyembed.open(embedded(data, work, "galaxy10")).embeddings()[1], ROWS, store
        )
    results = {job: in_new_process(measure, job, store) for job in ("k-means", "cluster", "pick")}
    for job, (taken, peak) in results.items():
        print(
            f"{job}: {taken:.0f} s, {taken / results['k-means'][0]:.1f}× the time of k-means; {peak:.2f} GB."
        )
    return results["cluster"][1] < MOST_GIGABYTES


if __name__ == "__main__":
    run_checks({"cluster": check_clusters, "pick": check_picks, "scale": check_scale}, __doc__)
