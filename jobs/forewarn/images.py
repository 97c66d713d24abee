"""Single images, with no Spark and no warehouse: `predict` and `preview`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from forewarn.progress import Progress, silent
from forewarn_models.bundle import open_bundle
from forewarn_models.ensemble import Ensemble
from forewarn_models.golden import check_golden
from forewarn_models.radiograph import RefusedImageError, fetch
from forewarn_models.radiograph.isolation import Decoders
from forewarn_models.radiograph.likeness import thumbnail
from forewarn_models.serving import cores
from forewarn_schemas.errors import ConfigError
from forewarn_schemas.recipe import Preprocessing
from forewarn_schemas.statuses import Reason, Status

OK = "ok"
CURVE_BASIS = "from the image alone"


@dataclass(frozen=True)
class Preview:
    image: str
    status: str
    reason: Reason | None = None
    detail: str | None = None
    preview: str | None = None


@dataclass(frozen=True)
class Prediction:
    image: str
    status: str
    reason: Reason | None
    detail: str | None
    risk: dict[str, float] | None  # by target
    curve: dict[str, float] | None  # by hour
    model_version: str
    notice: str | None
    curve_basis: str = CURVE_BASIS


def _files(images: Sequence[Path | str]) -> list[str]:
    """Files as given, and the files within folders."""
    files = []
    for image in images:
        inside = sorted(str(p) for p in Path(image).rglob("[!.]*") if p.is_file()) if Path(image).is_dir() else []
        files += inside or [str(image)]
    return files


def predict(images: Sequence[Path | str], model: Path | str, progress: Progress = silent) -> list[Prediction]:
    """Risks from each image by itself, with the clinical model's output imputed."""
    with Decoders() as preprocess:
        bundle = open_bundle(model)
        recipe, about = bundle.manifest.recipe, (bundle.version, bundle.manifest.notice)
        if not recipe.networks:
            raise ConfigError(f"The model in {model} reads no images: it scores clinical variables only.")
        ensemble = Ensemble(bundle.path, bundle.manifest, cores())
        check_golden(bundle.path, ensemble, image_alone=True)
        files, predictions = _files(images), list[Prediction]()
        for file in files:
            try:
                image = ensemble.outputs(preprocess(fetch(Path(file)), recipe.preprocessing))
            except RefusedImageError as refusal:
                predictions.append(
                    Prediction(file, Status.QUARANTINED, refusal.reason, refusal.detail, None, None, *about)
                )
            else:
                outputs = ensemble.score([image], {})
                risk = {target.name: outputs[f"risk_{target.name}"] for target in recipe.targets}
                curve = {f"{target.hours:g}": outputs[target.name] for target in recipe.curve_targets}
                predictions.append(Prediction(file, OK, None, None, risk, curve, *about))
            progress("Scoring", len(predictions), len(files))
    return predictions


def preview(
    images: Sequence[Path | str], out: Path | str, model: Path | str | None = None, progress: Progress = silent
) -> list[Preview]:
    """Write what a model sees as `<stem>.png` in `out`; a repeated stem gets `-2`, `-3` and so on."""
    bundle = open_bundle(model) if model else None
    preprocessing = bundle.manifest.recipe.preprocessing if bundle else Preprocessing()
    files = _files(images)
    targets = _targets(files, Path(out))
    if {target.resolve() for target in targets} & {Path(file).resolve() for file in files}:
        raise ConfigError(f"A preview in {out} would overwrite one of the images: choose another --out.")
    Path(out).mkdir(parents=True, exist_ok=True)
    previews: list[Preview] = []
    with Decoders() as preprocess:
        for file, target in zip(files, targets, strict=True):
            try:
                tensor = preprocess(fetch(Path(file)), preprocessing)
                if (
                    bundle
                    and (scope := bundle.manifest.scope)
                    and (unlike := scope.refusal(scope.figures(thumbnail(tensor))))
                ):
                    raise unlike
            except RefusedImageError as refusal:
                previews.append(Preview(file, Status.QUARANTINED, refusal.reason, refusal.detail))
            else:
                Image.fromarray(np.rint(tensor / 257).astype(np.uint8)).save(target, compress_level=1)
                previews.append(Preview(file, OK, preview=str(target)))
            progress("Reading", len(previews), len(files))
    return previews


def _targets(files: Sequence[str], out: Path) -> list[Path]:
    stems = [Path(file).stem for file in files]
    taken, seen, targets = {stem.lower() for stem in stems}, Counter[str](), []
    for stem in stems:
        key, name = stem.lower(), stem
        seen[key] += 1
        if seen[key] > 1:
            while (name := f"{stem}-{seen[key]}").lower() in taken:
                seen[key] += 1
        targets.append(out / f"{name}.png")
    return targets
