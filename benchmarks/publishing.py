"""Measure `--final`, `heads fit votes` and `heads audit` on real data.

    python benchmarks/publishing.py DATA [--work FOLDER] [--only final,votes,audit]

DATA holds the sets that docs/benchmarks.md describes. With --work, stores are kept and reused.
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measuring import median_ratio, run_checks, seconds
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import skyembed

MOST_TIME_RATIO = 3
REQUIRED_COVERAGE = (0.87, 0.93)
REQUIRED_FOUND = 38
PLANTED = 50
LOOKED_AT = 100
DRAWS = 8
CORE = ["3.core", "6.core", "9.core", "12.core"]
# For each of Galaxy Zoo 2's questions in the data, the start of its columns' names, and the answer before it.
QUESTIONS = {"t01": None, "t02": "a02", "t03": "a05", "t04": "a05", "t07": "a01"}


def embedded(data: Path, work: Path, name: str, **options: object) -> Path:
    """Return the store of a dataset, which is embedded unless it is in `work` already."""
    store = work / f"{name}{'-adapted' if options.get('adapt') else ''}.store"
    if not store.exists():
        skyembed.embed(data / name, backbone="dinov2-small", store=store, **options)
    return store


def check_final(data: Path, work: Path) -> bool:
    """Time a final fit against a plain one, and compare what each says of its labelled objects."""
    store = embedded(data, work, "galaxy10")
    ratios = []
    for kind, splits in (("probe", 5), ("probe", 1), ("knn", 5), ("mlp", 1)):
        plain = partial(skyembed.fit, kind, store=store, splits=splits, name="plain")
        final = partial(plain, final=True, name="final")
        ratios.append(median_ratio(partial(seconds, final), partial(seconds, plain), rounds=3))
        tables = [skyembed.predict(name, store=store) for name in ("plain", "final")]
        in_sample, out_of_fold = ((table["prediction"] == table["label"]) for table in tables)
        in_set = tables[1]["prediction_set"].str.split("|").list.contains(tables[1]["label"])
        print(
            f"{kind}, {splits} split(s): --final takes {ratios[-1]:.2f}× as long (required: "
            f"{MOST_TIME_RATIO}). "
            f"Right: {in_sample.filter(tables[0]['split'] == 'train').mean():.1%} of training rows, and "
            f"{out_of_fold.mean():.1%} out of fold, at a confidence of {tables[1]['confidence'].mean():.1%} "
            f"and a coverage of {in_set.mean():.1%}.",
            flush=True,
        )
    return max(ratios) <= MOST_TIME_RATIO


def check_votes(data: Path, work: Path) -> bool:
    """Compare a head of votes with a regressor, on the first question alone and on the whole tree."""
    store = embedded(data, work, "gz2-votes", catalog=data / "gz2-votes.csv")
    columns = [name for name in skyembed.open(store).objects().columns if name.startswith(tuple(QUESTIONS))]
    tree = work / "tree.toml"
    with tree.open("w") as file:
        for question, after in QUESTIONS.items():
            print(
                f"[{question}]\nanswers = {[name for name in columns if name.startswith(question)]}",
                file=file,
            )
            print(f"after = {[name for name in columns if after and after in name]}", file=file)

    is_met = True
    for answers, options in ((columns[:3], {"label_column": columns[:3]}), (columns, {"tree": tree})):
        votes = skyembed.fit("votes", store=store, count_column="total_classifications", **options)
        regressor = skyembed.fit("regressor", store=store, label_column=answers)
        # This compares them on the same objects: those that have votes for a question.
        gain = skyembed.compare(votes, regressor)[0]["differences"]["rmse"]["mean"]
        rmse, coverage = (votes.metrics[name]["mean"] for name in ("rmse", "coverage"))
        by_answer = [votes.metrics[f"coverage:{name}"]["mean"] for name in answers]
        table = skyembed.predict(votes, store=store)
        widths = np.percentile(table[f"{answers[0]}_high"] - table[f"{answers[0]}_low"], [5, 95])
        print(
            f"{len(answers)} answers: RMSE {rmse:.4f}, against the regressor's {rmse - gain:.4f}. Coverage "
            f"{coverage:.1%}, by answer from {min(by_answer):.1%} to {max(by_answer):.1%}. The "
            "first answer's "
            f"intervals are {widths[0]:.2f} to {widths[1]:.2f} wide. {votes.seconds:.0f} s.",
            flush=True,
        )
        is_met &= gain <= 0 and REQUIRED_COVERAGE[0] <= coverage <= REQUIRED_COVERAGE[1]
    return is_met


def check_audit(data: Path, work: Path) -> bool:
    """Plant wrong labels in galaxy10, and count those that an audit and a plain probe put on top."""
    means = []
    for options in ({}, {"adapt": True}):
        copy = shutil.copytree(
            embedded(data, work, "galaxy10", **options), Path(tempfile.mkdtemp(dir=work), "s")
        )
        store = skyembed.open(copy)
        objects = store.objects()
        classes, true = np.unique(objects["label"], return_inverse=True)
        x = StandardScaler().fit_transform(store.embeddings(columns=CORE)[1])
        found = []
        for seed in range(100, 100 + DRAWS):
            rng = np.random.default_rng(seed)
            planted = rng.choice(len(true), PLANTED, replace=False)
            y = true.copy()
            y[planted] = (y[planted] + rng.integers(1, len(classes), PLANTED)) % len(classes)
            store.label(objects.select("id", label=pl.Series(classes[y].tolist())))
            top = skyembed.audit(store=store, top=LOOKED_AT)["id"]
            folds = StratifiedKFold(5, shuffle=True, random_state=0)
            with threadpool_limits(1):  # scikit-learn is quicker so.
                probe = cross_val_predict(
                    LogisticRegression(C=0.01, max_iter=500), x, y, cv=folds, method="predict_proba"
                )
            probe_top = np.argsort(probe[np.arange(len(y)), y])[:LOOKED_AT]
            found.append(
                [objects["id"][planted].is_in(top.implode()).sum(), np.isin(planted, probe_top).sum()]
            )
        ours, baseline = np.transpose(found)
        print(
            f"galaxy10 {options or ''}: {ours.mean():.1f} of {PLANTED} in the top {LOOKED_AT}, "
            f"from {ours.min()} to "
            f"{ours.max()} (required: {REQUIRED_FOUND}); a cross-validated probe finds "
            f"{baseline.mean():.1f}.",
            flush=True,
        )
        means.append(ours.mean())
        shutil.rmtree(copy.parent)
    return min(means) >= REQUIRED_FOUND


if __name__ == "__main__":
    run_checks({"final": check_final, "votes": check_votes, "audit": check_audit}, __doc__)
