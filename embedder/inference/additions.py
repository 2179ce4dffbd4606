"""`--all-bands`, `--measure` and `--adapt`: what a run adds to a plain recipe, given the dataset's images."""

from dataclasses import dataclass

from embedder.images.band_groups import band_groups_for, check_band_count
from embedder.images.pixels import BadImage, Pixels
from embedder.inference.adaptations import copied_adaptation, new_adaptation
from embedder.measuring.measure import measuring_for, unmeasurable
from embedder.sources.dataset import Dataset
from embedder.sources.sample import take_sample
from store.features.recipe import BandGroups
from store.features.spec import FeatureSpec
from store.messages.errors import UserError, list_names
from store.messages.log import log

__all__ = ["Additions", "announce_bands", "check_images_suit"]


@dataclass(frozen=True)
class Additions:
    """The options of `embed` that make more of each image than one picture. It is true if any is set."""

    all_bands: bool = False
    measure: bool = False
    adapt: bool = False

    def __bool__(self) -> bool:
        return self.all_bands or self.measure or self.adapt

    def added_to(self, spec: FeatureSpec, data: Dataset) -> FeatureSpec:
        """Return `spec` with whatever is asked for and is not in it yet, and say what that comes to."""
        lacks_groups = self.all_bands and not spec.recipe.model.band_groups
        lacks_measuring = self.measure and not spec.measuring
        if lacks_groups:
            grouped = spec.with_band_groups(band_groups_for(_typical_image(data)))
            spec = grouped.with_adaptation(copied_adaptation(spec, grouped))
            if not spec.recipe.model.band_groups:
                log.info("One picture shows every band of these images, so --all-bands changes nothing.")
        if lacks_measuring:
            spec = spec.with_measuring(measuring_for(_typical_image(data)))
        if self.adapt and not spec.adaptation:
            spec = spec.with_adaptation(new_adaptation(spec, posed=True))
        if data.sample.images:
            announce_bands(spec.recipe.model.band_groups, data.sample.typical)
            _announce_measuring(spec)
        return spec


def _typical_image(data: Dataset) -> Pixels:
    sample = data.sample
    if not sample.images:
        sample = take_sample(data.source, None, data.rendering.deep_pictures)
    if not sample.images:
        raise UserError("--all-bands and --measure need the images, and none could be read.")
    return sample.typical


def announce_bands(groups: BandGroups | None, typical: Pixels) -> None:
    """Say which pictures are made of a `typical` image, and warn if any of its bands are averaged."""
    names = typical.bands or [str(number) for number in range(1, typical.data.shape[2] + 1)]
    possible_groups = band_groups_for(typical)
    if groups:
        if groups == possible_groups:
            pictures = ("+".join(names[band] for band in group) for group in groups)
            log.info("Each object has %d pictures: %s", len(groups), list_names(pictures, len(groups)))
    elif possible_groups and len(names) > 3:
        log.warning("The %d bands are averaged into three colours. --all-bands keeps them apart.", len(names))
    elif possible_groups:
        log.info(
            "These are not colours, and negative differences are lost. --all-bands shows each by itself."
        )


def _announce_measuring(spec: FeatureSpec) -> None:
    if measuring := spec.measuring:
        log.info(
            "Measuring %d numbers, with fluxes in %s and sizes in %s.",
            len(measuring.columns),
            "µJy" if measuring.is_calibrated else "the images' own unit",
            "arcsec" if measuring.is_angular else "pixels",
        )


def check_images_suit(spec: FeatureSpec, data: Dataset) -> None:
    """Refuse images that lack the bands of `spec`, and warn of any measurement that they cannot give."""
    if not data.sample.images:
        return
    if groups := spec.recipe.model.band_groups:
        typical = data.sample.typical
        try:
            check_band_count(typical, groups)
        except BadImage as error:
            advice = "Choose the bands with --bands" if typical.bands else "Give FITS files with those bands"
            raise UserError(f"A typical image {error}. {advice}.") from error
    if spec.measuring:
        reasons = (reason for pixels in data.sample.images for reason in unmeasurable(pixels, spec.measuring))
        for reason in dict.fromkeys(reasons):
            log.warning("Some measurements will be missing, because there are images that %s.", reason)
