"""Choosing a student for a teacher: its network, and the pictures that it sees."""

from dataclasses import replace

import torch

from embedder.inference.fast import fast_settings
from embedder.inference.recipes import check_framing
from embedder.models.backbone import Backbone, load_backbone
from embedder.models.student import Student, student_config
from store.features.recipe import STUDENT, ModelRecipe
from store.features.spec import FeatureSpec
from store.messages.errors import UserError, first_line

__all__ = ["DEFAULT_STUDENT", "new_student"]

DEFAULT_STUDENT = "resnet18"

_SIZE = 64
_SIZE_OF_ANY_BACKBONE = 224
# The teacher's central pool gives next to no weight to what lies outside this share of its picture.
_SHARE_OF_TEACHERS_CROP = 0.7


def new_student(
    start: str, teacher: FeatureSpec, widths: list[int], size: int | None, crop: float | None
) -> tuple[Backbone, ModelRecipe]:
    """Return an untrained student that begins as the backbone `start`, and the recipe of its pictures.

    It sees posed pictures if the teacher does. `size` and `crop` are the user's, if any were given.
    """
    posed = teacher.recipe.model.posed or teacher.has_posed_views
    if crop is None:
        crop = round(teacher.recipe.model.crop * (1 if posed else _SHARE_OF_TEACHERS_CROP), 3)
    if size is None:
        settings = fast_settings(load_backbone(start, _SIZE_OF_ANY_BACKBONE))
        size = settings["size"] if "layers" in settings else _SIZE
    size, crop = check_framing(size, crop)

    trunk = load_backbone(start, size)
    if trunk.config is None or not hasattr(trunk.module, "prune_intermediate_layers"):
        raise UserError(
            f"{start} cannot be a student. Give --student a timm model, such as {DEFAULT_STUDENT}."
        )
    config = student_config(trunk.module, trunk.config, widths)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            student = Student(config, size).eval()
            student(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError, TypeError) as error:
        raise UserError(
            f"{start} cannot be a student at {size} px ({first_line(error)}). "
            "Try another --student or --size."
        ) from error
    pretrained = trunk.module.state_dict()
    student.trunk.load_state_dict({name: pretrained[name] for name in student.trunk.state_dict()})
    model = ModelRecipe(
        start, STUDENT, trunk.weights, size, crop, 1, posed=posed, normalisation=trunk.normalisation
    )
    return replace(trunk, module=student, architecture=STUDENT, config=config), model
