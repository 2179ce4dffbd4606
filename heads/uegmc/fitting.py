"""`heads fit uegmc`: fitting a probe, and an estimator of why its predictions are uncertain."""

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
from heads.uegmc.classes.prototypes import embed_definitions
from heads.uegmc.estimators.explaining import ExplainerFit, fit_explainer
from heads.uegmc.families.completion import ensure_same_objects, missing_runs
from heads.uegmc.families.cross_validation import choose_probes, cross_validate_families
from heads.uegmc.families.finding import Families, find_families, warn_of_different_pictures
from heads.uegmc.families.members import assign_folds, run_on_splits
from heads.uegmc.families.predictions import FamilyPredictions
from heads.uegmc.options import UegmcOptions
from heads.uegmc.plotting import plot_curves
from heads.uegmc.report import uncertainty_report
from store.disk.figures import check_figure_path
from store.messages.errors import UserError
from store.messages.log import log
from store.messages.progress import progress
from store.operations.outputs import guard_output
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
    """Fit the base and every kind of uncertainty that the store allows, and save them as the head `name`.

    `features` names the base's feature set, or is empty. `started` is the `time.perf_counter` of the call.
    """
    # Embedding is slow, so everything that can be refused is checked first, on the base's features alone.
    _check_request(request, features, options)
    fold_count = options["folds"]
    assert fold_count is not None
    device = request.device
    settings = check_settings(request.settings, ["probe"])
    families = _find_families(request, features[0] if features else None, options)
    trials = trials_of("probe", [families.base], columns, settings)
    base_data = load_training_data(request, {families.base.name: families.base})
    assign_folds(base_data, fold_count)  # This refuses a class that has too few objects.
    definitions = define(base_data.names, options["classes"], request.target.drop)
    prototypes = embed_definitions(
        base_data.names,
        definitions,
        families.base.spec,
        options["text_model"] or DEFAULT_TEXT_MODEL,
        require_text_model=bool(options["text_model"]),
    )
    ood_examples = load_ood_examples(request, base_data.features)
    test_stores = load_test_stores(request, base_data.features)

    families = _complete_families(families, request, options)
    feature_sets = families.feature_sets
    data = load_training_data(request, feature_sets) if len(feature_sets) > 1 else base_data
    probes = choose_probes(data, columns, settings, device)
    folds = assign_folds(data, fold_count)
    paper = options["boundary"] == "paper"
    predictions = cross_validate_families(
        data, families, probes, prototypes, definitions.steps, folds, device, paper=paper
    )
    explainer_fits = _fit_explainers(data, predictions, device, plain=bool(options["plain"]))

    base_models = [[in_split.base.model] for in_split in predictions]
    base_fits = assess_splits(request, data, base_models, ood_examples)
    kept_families = _family_models(predictions[0]) if options["keep_families"] else None
    fits = [
        _with_explainer(base_fit, explainer_fit, kept_families)
        for base_fit, explainer_fit in zip(base_fits, explainer_fits, strict=True)
    ]
    report = uncertainty_report(data, families, prototypes, definitions, explainer_fits)
    matrix = matrix_row(data, fits, data, test_stores)
    result = publish(name, "uegmc", data, fits, [trials], started, matrix=matrix, uncertainty=report)
    if curves_file := options["curves"]:
        plot_curves(report, result.metrics, curves_file)
    return result


def _check_request(request: FitRequest, features: list[str], options: UegmcOptions) -> None:
    """Refuse the options of a fit that UEGMC cannot follow."""
    if len(set(features)) > 1:
        raise UserError(
            "uegmc has one base. Name it with --features, and the other feature sets with "
            "--tiny, --large and --pretraining."
        )
    if request.final:
        raise UserError(
            "A uegmc head cannot be --final: it learns where its probe goes wrong, and is tested on objects "
            "that neither has seen. Use `heads fit probe --final` for the catalogue."
        )
    if request.prior is not None:
        raise UserError("--prior would make error_risk wrong. Leave it out, or use `heads fit probe`.")
    if curves_file := options["curves"]:
        check_figure_path(curves_file, "--curves")
        guard_output(curves_file, request.roots, request.test_stores, request.ood_store)


def _find_families(request: FitRequest, base: str | None, options: UegmcOptions) -> Families:
    pretrainings = split_commas(options["pretraining"])
    return find_families(request.roots, base, options["tiny"], options["large"], pretrainings)


def _complete_families(families: Families, request: FitRequest, options: UegmcOptions) -> Families:
    """Return the families once their feature sets cover the same objects, embedding only with --complete."""
    complete = bool(options["complete"])
    if complete:
        _embed_missing_feature_sets(families, request)
        families = _find_families(request, families.base.name, options)

    sets_by_store = [families.feature_sets]
    for root in request.roots[1:]:
        sets_by_store.append(counterparts_in(root, families.feature_sets, request.device))
    for feature_sets in sets_by_store:
        ensure_same_objects(list(feature_sets.values()), request.target, request.device, complete=complete)
    warn_of_different_pictures(families)
    # An open feature set does not see rows that were embedded later, so the sets are opened again.
    return _find_families(request, families.base.name, options)


def _embed_missing_feature_sets(families: Families, request: FitRequest) -> None:
    """Log the cost of every run that a missing kind needs, and then start the runs."""
    runs_by_kind = missing_runs(families, request.target)
    # Two kinds may need the same run.
    distinct = {str(run): run for runs in runs_by_kind.values() for run in runs}
    for run in distinct.values():
        log.info("To embed: %s.", run.describe_cost(families))
    for run in distinct.values():
        run.start(request.device)


def _fit_explainers(
    data: LabelledData, predictions: list[FamilyPredictions], device: str, *, plain: bool
) -> list[ExplainerFit]:
    """Train and evaluate an explainer in every split."""

    def fit_split(number: int, columns: Columns) -> ExplainerFit:
        return fit_explainer(columns, predictions[number], data.splits[number], device, plain=plain)

    inputs_by_split = [in_split.base.model.inputs for in_split in predictions]
    with progress("Training estimators and baselines", len(predictions)) as advance:
        return run_on_splits(data, inputs_by_split, fit_split, advance)


def _family_models(predictions: FamilyPredictions) -> dict[str, list[FittedModel]]:
    return {kind: [member.model for member in family] for kind, family in predictions.families.items()}


def _with_explainer(
    base_fit: Assessment, explainer_fit: ExplainerFit, families: dict[str, list[FittedModel]] | None
) -> Assessment:
    """Return the base's assessment with the explainer, its scores and its test columns added."""
    assert isinstance(base_fit.predictor, Classifier)
    explainer = replace(explainer_fit.explainer, families=families)
    return replace(
        base_fit,
        predictor=replace(base_fit.predictor, explainer=explainer),
        scores=base_fit.scores | explainer_fit.scores,
        held_out=base_fit.held_out.hstack(explainer_fit.held_out),
    )
