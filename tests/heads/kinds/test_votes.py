"""Heads that learn from votes, and the regressor's intervals, bounds and redshift scores."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from samples import vector_store
from scipy.special import expit, gammaln, softmax
from scipy.stats import dirichlet_multinomial, median_abs_deviation

import skyembed
from heads.data.questions import Question, vote_counts
from heads.stats import dirichlet

TREE = """
[shape]
answers = ["smooth", "Disk", "star"]

[edge_on]
answers = ["edge", "face"]
after = "disk"
"""
ANSWERS = ["smooth", "disk", "star", "edge", "face"]


def poll(count=1500):
    """Make a store of votes: as counts, as fractions (`f_`), and as fractions of all voters (`all_`)."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 12))
    voters = rng.integers(20, 60, count)
    shape = softmax(np.c_[2 * x[:, 0], x[:, 1], np.full(count, -2)], axis=1)
    first = rng.multinomial(voters, [rng.dirichlet(15 * mean + 0.01) for mean in shape])
    edge = rng.binomial(first[:, 1], expit(2 * x[:, 2]))
    counts = np.c_[first, edge, first[:, 1] - edge]
    totals = np.c_[voters, voters, voters, first[:, 1], first[:, 1]].clip(1)
    columns = {"voters": voters, "true_edge": expit(2 * x[:, 2]), "none": 0}
    for prefix, values in {"": counts, "f_": counts / totals, "all_": counts / voters[:, None]}.items():
        columns |= {prefix + name: column for name, column in zip(ANSWERS, values.T, strict=True)}
    columns["voters"][-50:] = 0
    for name in ANSWERS:
        columns[name][-50:] = 0
    vector_store(x, **columns)
    for prefix in ("", "f_", "all_"):
        tree = TREE.replace('["', f'["{prefix}').replace(', "', f', "{prefix}').replace('= "', f'= "{prefix}')
        Path(f"{prefix}tree.toml").write_text(tree)


def test_the_likelihood_is_scipys_and_its_gradient_is_its_slope():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(4, 7))
    counts = rng.integers(1, 9, (4, 5))
    asked = np.eye(2)[[0, 0, 0, 1, 1]]
    expected = 0
    for question, answers in enumerate((slice(0, 3), slice(3, 5))):
        votes = counts[:, answers]
        alpha = softmax(outputs[:, answers], axis=1) * np.exp(outputs[:, [5 + question]])
        orderings = gammaln(votes.sum(axis=1) + 1) - gammaln(votes + 1).sum(axis=1)
        expected += dirichlet_multinomial.logpmf(votes, alpha, votes.sum(axis=1)) - orderings
    np.testing.assert_allclose(dirichlet.log_likelihoods(outputs, counts, asked), expected, rtol=1e-6)
    slopes = [
        (
            dirichlet.log_likelihoods(outputs + step, counts, asked)
            - dirichlet.log_likelihoods(outputs - step, counts, asked)
        )
        / 2e-5
        for step in 1e-5 * np.eye(7)
    ]
    np.testing.assert_allclose(dirichlet._gradient(outputs, counts, asked), np.transpose(slopes), atol=1e-5)


def test_fractions_add_up_and_their_intervals_cover_and_vary(copy_of):
    copy_of("poll", poll)
    head = skyembed.fit("votes", tree="tree.toml", splits=1, final=True)
    table = skyembed.predict(head, keep="true_edge,f_smooth")
    assert head.objects == 1450
    assert skyembed.predict(head, unlabelled_only=True).height == 50
    np.testing.assert_allclose(table["smooth"] + table["disk"] + table["star"], 1)
    np.testing.assert_allclose(table["edge"] + table["face"], 1)
    for name in ANSWERS:
        assert (
            np.diff(table.select(pl.lit(0), f"{name}_low", name, f"{name}_high", one=1).to_numpy()) >= 0
        ).all()
    assert table["f_smooth"].is_between(table["smooth_low"], table["smooth_high"]).mean() == pytest.approx(
        0.9, abs=0.02
    )
    assert (table["smooth_high"] - table["smooth_low"]).std() > 0.05

    # Where few voters see a disk, few answer the next question: its fraction is noisy, and is still learnt.
    assert (table["edge"] - table["true_edge"]).abs().mean() < 0.03
    width = table["edge_high"] - table["edge_low"]
    assert width.filter(table["disk"] < 0.1).mean() > 1.5 * width.filter(table["disk"] > 0.6).mean()


def test_counts_and_both_sorts_of_fraction_give_the_same_head(copy_of):
    copy_of("poll", poll)
    estimates = []
    for prefix in ("", "f_", "all_"):
        total = "voters" if prefix else None
        head = skyembed.fit("votes", tree=f"{prefix}tree.toml", count_column=total, c=0.1, splits=1)
        estimates.append(skyembed.predict(head)[f"{prefix}edge"])
    np.testing.assert_allclose(estimates[1], estimates[0], atol=2e-3)
    np.testing.assert_allclose(estimates[2], estimates[0], atol=2e-3)


def test_votes_beat_the_regressor_and_have_a_report(copy_of):
    copy_of("poll", poll)
    columns = "f_smooth,f_disk,f_star"
    regressor = skyembed.fit("regressor", label_column=columns, splits=1)
    votes = skyembed.fit("votes", label_column=columns, count_column="voters", splits=1)
    assert skyembed.compare(votes, regressor)[0]["differences"]["rmse"]["mean"] < 0
    page = Path(skyembed.report(votes, skip="map,novelty,duplicates", figures="none")).read_text()
    assert "learnt from the votes of 1,450" in page
    assert "Walmsley et al. 2022" in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "a column for each answer"),
        ("--label-column f_smooth,f_disk,f_star", "--count-column"),
        ("--label-column smooth,disk,star --count-column voters", "cannot be over 1"),
        ("--label-column f_smooth,f_disk,f_edge --count-column voters", "add up to over 1"),
        ("--label-column f_smooth,f_disk,f_star --count-column none", "No object has any votes"),
        ("--label-column smooth,bar", "no column bar"),
        ("--tree tree.toml --label-column smooth,disk", "other answers"),
        ("--tree backwards.toml", "no answer to an earlier question"),
        ("--tree flat.toml", "is not a question"),
        ("--tree tree.toml --bounds 0,1", "is for `heads fit regressor`"),
    ],
)
def test_bad_votes_are_named(copy_of, run, flags, message):
    copy_of("poll", poll)
    Path("backwards.toml").write_text("\n\n".join(TREE.split("\n\n")[::-1]))
    Path("flat.toml").write_text('answers = ["smooth", "disk"]')
    assert message in run("heads", "fit", "votes", *flags.split(), code=2).err


@pytest.mark.parametrize("final", [False, True])
def test_intervals_for_each_object_follow_its_noise_and_keep_to_the_bounds(final):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 10))
    sigma = 0.1 * np.exp(0.7 * x[:, 1])
    vector_store(x, mass=np.maximum(2 + x[:, 0] + rng.normal(0, sigma), 0))
    head = skyembed.fit(
        "regressor", label_column="mass", per_object_intervals=True, bounds="0,inf", splits=1, final=final
    )
    table = skyembed.predict(head)
    assert table["prediction_low"].min() == table["prediction"].min() == 0
    inside = table["mass"].is_between(table["prediction_low"], table["prediction_high"])
    for half in (x[:, 1] < 0, x[:, 1] > 0):
        assert inside.filter(half).mean() == pytest.approx(0.9, abs=0.05)
    assert "sigma_nmad" not in head.metrics
    with pytest.raises(skyembed.UserError, match="outside --bounds"):
        skyembed.fit("regressor", label_column="mass", bounds=(0, 1))


def test_a_redshift_gets_its_usual_scores():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(600, 6))
    vector_store(x, z_spec=2 * x[:, 0] + 0.3 * rng.exponential(size=600), other=x[:, 1])
    head = skyembed.fit("regressor", label_column="z_spec,other", splits=1)
    test = skyembed.predict(head).filter(split="test")
    errors = ((test["prediction_z_spec"] - test["z_spec"]) / (1 + test["z_spec"])).to_numpy()
    expected = [errors.mean(), median_abs_deviation(errors, scale="normal"), np.mean(np.abs(errors) > 0.15)]
    assert [head.metrics[name]["mean"] for name in ("bias", "sigma_nmad", "outlier_share")] == pytest.approx(
        expected, rel=1e-4
    )
    assert "bias:other" not in head.metrics
    assert "bias" in skyembed.fit("regressor", label_column="other", redshift=True, splits=1).metrics


def test_fractions_are_never_taken_for_counts_and_a_blank_total_is_named(caplog):
    share = np.linspace(0.1, 0.9, 50)
    objects = pl.DataFrame(
        {"id": map(str, range(50)), "smooth": 20, "disk": 10, "yes": share, "no": 1 - share}
    )
    tree = [Question("shape", ("smooth", "disk")), Question("bar", ("yes", "no"), after=("disk",))]
    with pytest.raises(skyembed.UserError, match="bar are fractions"):
        vote_counts(objects, tree)
    with pytest.raises(skyembed.UserError, match="are fractions"):
        vote_counts(objects.with_columns(yes=np.r_[1.2, share[1:]]), [Question("bar", ("yes", "no"))])
    vote_counts(
        objects.with_columns(n=np.r_[np.nan, np.full(49, 30)]), [Question("bar", ("yes", "no"), total="n")]
    )
    assert "1 object(s) have no number of voters" in caplog.text
