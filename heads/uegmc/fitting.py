"""`heads fit uegmc`: a probe, and estimators of why its predictions are uncertain."""

from dataclasses import replace

from embedder.models.sentences import DEFAULT_TEXT_MODEL
from heads.data.labelled import Columns, LabelledData
from heads.fitting.assessment import Assessment, assess_splits
from heads.fitting.loading import counterparts_in, load_ood_examples, load_test_stores, load_training_data
from heads.fitting.publishing import publish
from heads.fitting.request import FitRequest
from heads.fitting.result import FitResult
from heads.fitting.transfer import matrix_row
from heads.fitting.trials import check_settings, trials_of
from heads.kinds.base import FittedModel
from heads.predictors.classifier import Classifier
from heads.uegmc.classes.definitions import define
from heads.uegmc.classes.prototypes import prototypes_of
from heads.uegmc.estimators.explaining import Explained, explain
from heads.uegmc.families.completion import fill_gaps, missing_runs
from heads.uegmc.families.cross_validation import choose_probes, gather
from heads.uegmc.families.evidence import Evidence
from heads.uegmc.families.finding import Families, find_families, warn_of_framings
from heads.uegmc.families.members import deal_folds, each_split
from heads.uegmc.options import UegmcOptions
from heads.uegmc.plotting import plot_curves
from heads.uegmc.report import report
from store.disk.figures import check_figure_path
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress
from store.options.values import split_commas

__all__ = ["fit_uegmc"]


def fit_uegmc(
    name: str,
    request: FitRequest,
    features: list[str],
    columns: list[str] | None,
    options: UegmcOptions,
    started: float,
) -> FitResult:
    """Fit every kind that the store allows. All that can be refused is, before anything is embedded."""
    _check_request(request, features, options)
    base = features[0] if features else None
    count = options["folds"]
    assert count is not None
    settings, device = check_settings(request.settings, ["probe"]), request.device
    families = _families(request, base, options)
    trials = trials_of("probe", [families.base], columns, settings)
    alone = load_training_data(request, {families.base.name: families.base})
    deal_folds(alone, count)
    definitions = define(alone.names, options["classes"], request.target.drop)
    text_model = options["text_model"]
    prototypes = prototypes_of(
        alone.names,
        definitions,
        families.base.spec,
        text_model or DEFAULT_TEXT_MODEL,
        insist=bool(text_model),
    )
    ood_examples, others = (
        load_ood_examples(request, alone.features),
        load_test_stores(request, alone.features),
    )
    families = _completed(families, request, options)

    data = load_training_data(request, families.sets) if len(families.sets) > 1 else alone
    probes = choose_probes(data, columns, settings, device)
    paper = options["boundary"] == "paper"
    evidence = gather(
        data, families, probes, prototypes, definitions.steps, deal_folds(data, count), device, paper=paper
    )
    explained = _explain_all(data, evidence, device, plain=bool(options["plain"]))
    fits = assess_splits(request, data, [[one.base.model] for one in evidence], ood_examples)
    kept = _models(evidence[0]) if options["keep_families"] else None
    fits = [_joined(fit, more, kept) for fit, more in zip(fits, explained, strict=True)]
    found = report(data, families, prototypes, definitions, explained)
    matrix = matrix_row(data, fits, data, others)
    result = publish(name, "uegmc", data, fits, [trials], started, matrix=matrix, uncertainty=found)
    if curves := options["curves"]:
        plot_curves(found, result.metrics, curves)
    return result


def _check_request(request: FitRequest, features: list[str], options: UegmcOptions) -> None:
    """Refuse the options of a fit that UEGMC cannot follow."""
    if len(set(features)) > 1:
        raise UserError(
            "uegmc has one base. Name it with --features, and the other feature sets with "
            "--tiny, --large and --pretraining."
        )
    if request.prior is not None:
        raise UserError("--prior would make error_risk wrong. Leave it out, or use `heads fit probe`.")
    if curves := options["curves"]:
        check_figure_path(curves, "--curves")


def _families(request: FitRequest, base: str | None, options: UegmcOptions) -> Families:
    others = split_commas(options["pretraining"])
    return find_families(request.roots, base, options["tiny"], options["large"], others)


def _completed(families: Families, request: FitRequest, options: UegmcOptions) -> Families:
    if complete := bool(options["complete"]):
        runs = {str(run): run for own in missing_runs(families, request.target).values() for run in own}
        for run in runs.values():
            log.info("To embed: %s.", run.cost(families))
        for run in runs.values():
            run.start(request.device)
        families = _families(request, families.base.name, options)
    for sets in (
        families.sets,
        *(counterparts_in(root, families.sets, request.device) for root in request.roots[1:]),
    ):
        fill_gaps(list(sets.values()), request.target, request.device, complete=complete)
    warn_of_framings(families)
    # A feature set has the rows that it had when it was opened.
    return _families(request, families.base.name, options)


def _explain_all(
    data: LabelledData, evidence: list[Evidence], device: str, *, plain: bool
) -> list[Explained]:
    def work(number: int, columns: Columns) -> Explained:
        return explain(columns, evidence[number], data.splits[number], device, plain=plain)

    with progress("Training estimators and baselines", len(evidence)) as advance:
        return each_split(data, [one.base.model.inputs for one in evidence], work, advance)


def _models(evidence: Evidence) -> dict[str, list[FittedModel]]:
    return {kind: [member.model for member in family] for kind, family in evidence.families.items()}


def _joined(
    fit: Assessment, explained: Explained, families: dict[str, list[FittedModel]] | None
) -> Assessment:
    assert isinstance(fit.predictor, Classifier)
    return replace(
        fit,
        predictor=replace(fit.predictor, explainer=replace(explained.explainer, families=families)),
        scores=fit.scores | explained.scores,
        held_out=fit.held_out.hstack(explained.held_out),
    )
