"""Which model serves, which run in its shadow, and who decided so. The state is the replay of an append-only log."""

import getpass
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import polars as pl

from forewarn.clock import Clock, now
from forewarn.store.ledger import Ledger
from forewarn.store.tables import REGISTRY
from forewarn_models.bundle import Bundle, open_bundle, read_seal
from forewarn_schemas.config import Settings
from forewarn_schemas.errors import BundleError, ConfigError
from forewarn_schemas.places import Place, is_remote

MAX_CHALLENGERS = 3


@dataclass(frozen=True)
class Decision:
    action: str  # promote, rollback, shadow or retire
    model_version: str  # for a rollback, the one that serves again
    by: str
    at: datetime
    reason: str | None


@dataclass
class Roles:
    champions: list[str] = field(default_factory=list)  # the last one serves
    challengers: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, log: pl.LazyFrame) -> Roles:
        roles = cls()
        for action, version in log.sort("sequence").select("action", "model_version").collect().rows():
            roles.challengers = [other for other in roles.challengers if other != version] + [version] * (
                action == "shadow"
            )
            if action == "promote":
                roles.champions.append(version)
            elif action == "rollback":
                roles.champions.pop()
        return roles


@dataclass(frozen=True)
class Model:
    model_version: str
    role: str
    recipe: str | None
    auc: float | None  # of the main target, on its test patients
    notice: str | None
    path: str


@dataclass(frozen=True)
class Models:
    models: list[Model]
    decisions: list[Decision]


def serving_model(settings: Settings) -> Place | None:
    """The bundle that the settings name, or else the champion."""
    if settings.scoring.model:
        return settings.scoring.model
    ledger = Ledger(settings.store.path)
    champions = Roles.of(ledger.scan(REGISTRY)).champions
    return ledger.models / champions[-1] if champions else None


def check_serves(bundle: Bundle, settings: Settings) -> Bundle:
    bundle.manifest.recipe.check_fits_warehouse()
    for name, unit in bundle.manifest.units.items():
        if name not in settings.dictionary or settings.dictionary[name].unit != unit:
            raise ConfigError(
                f"The model was trained on {name} in {unit or 'yes or no'}: define [variables.{name}] so."
            )
    return bundle


def find_model(ledger: Ledger, model: Path | str) -> Bundle:
    """A bundle's folder, or the start of a version in the store."""
    if is_remote(model) or Path(model).is_dir():
        return open_bundle(model)
    if len(found := [version for version in ledger.versions() if version.startswith(str(model))]) != 1:
        raise ConfigError(
            f"{model} is neither a bundle's folder nor one version in the store: see `forewarn models list`."
        )
    return ledger.bundle(found[0])


def _decide(
    ledger: Ledger, action: str, version: Callable[[Roles], str], by: str | None, reason: str | None, at: datetime
) -> Decision:
    def row(log: pl.LazyFrame) -> pl.DataFrame:
        decision = Decision(action, version(Roles.of(log)), by or getpass.getuser(), at, reason)
        return pl.DataFrame([vars(decision)]).with_columns(sequence=log.select(pl.len()).collect().item())

    return Decision(**ledger.append(REGISTRY, row).drop("sequence").row(0, named=True))


def _check_not_pinned(settings: Settings, version: str) -> None:
    if settings.scoring.model and read_seal(settings.scoring.model).version != version:
        raise ConfigError(
            "`model` under [scoring] names another model, which would go on serving: remove that line, "
            f"after `forewarn models promote {settings.scoring.model}` if you may want to roll back to it."
        )


def promote(
    settings: Settings, model: Path | str, *, by: str | None = None, reason: str | None = None, clock: Clock = now
) -> Decision:
    """Make a model the champion, from the next hourly run on."""
    from forewarn_models.ensemble import Ensemble
    from forewarn_models.golden import check_golden

    ledger = Ledger(settings.store.path)
    bundle = check_serves(find_model(ledger, model), settings)
    if not bundle.manifest.calibrated:
        raise ConfigError(
            "This model's outputs are not probabilities: backfill with it, then run `forewarn recalibrate`."
        )
    _check_not_pinned(settings, bundle.version)
    check_golden(bundle.path, Ensemble(bundle.path, bundle.manifest, 1))

    def version(roles: Roles) -> str:
        if roles.champions[-1:] == [bundle.version]:
            raise ConfigError(f"Model {bundle.version} is the champion already.")
        return ledger.keep(bundle).version

    return _decide(ledger, "promote", version, by, reason, clock())


def rollback(settings: Settings, *, by: str | None = None, reason: str | None = None, clock: Clock = now) -> Decision:
    """Return to the champion before this one."""
    ledger = Ledger(settings.store.path)

    def version(roles: Roles) -> str:
        if len(roles.champions) < 2:
            raise ConfigError("There is no earlier champion to return to.")
        _check_not_pinned(settings, roles.champions[-2])
        return check_serves(ledger.bundle(roles.champions[-2]), settings).version

    version(Roles.of(ledger.scan(REGISTRY)))  # so that a refusal makes no store
    return _decide(ledger, "rollback", version, by, reason, clock())


def shadow(
    settings: Settings, model: Path | str, *, by: str | None = None, reason: str | None = None, clock: Clock = now
) -> Decision:
    """Have the hourly job score with a model too. Its scores reach audits, and never the worklist."""
    ledger = Ledger(settings.store.path)
    bundle = check_serves(find_model(ledger, model), settings)

    def version(roles: Roles) -> str:
        if roles.champions[-1:] == [bundle.version]:
            raise ConfigError(f"Model {bundle.version} is the champion.")
        if len({*roles.challengers, bundle.version}) > MAX_CHALLENGERS:
            raise ConfigError(
                f"{MAX_CHALLENGERS} challengers are running already: end one with `forewarn models retire`."
            )
        return ledger.keep(bundle).version

    return _decide(ledger, "shadow", version, by, reason, clock())


def retire(
    settings: Settings, model: str, *, by: str | None = None, reason: str | None = None, clock: Clock = now
) -> Decision:
    """End a challenger's run. Its bundle and scores stay."""
    ledger = Ledger(settings.store.path)
    start = read_seal(Path(model)).version if Path(model).is_dir() else str(model)

    def version(roles: Roles) -> str:
        if len(found := [version for version in roles.challengers if version.startswith(start)]) != 1:
            raise ConfigError(f"{model} is not one challenger's version: see `forewarn models list`.")
        return found[0]

    version(Roles.of(ledger.scan(REGISTRY)))
    return _decide(ledger, "retire", version, by, reason, clock())


def list_models(settings: Settings) -> Models:
    """Every bundle in the store, checked against its seal, and every decision."""
    ledger = Ledger(settings.store.path)
    roles, models = Roles.of(ledger.scan(REGISTRY)), []
    named = dict.fromkeys(roles.champions, "former champion") | dict.fromkeys(roles.challengers, "challenger")
    if serving := serving_model(settings):
        named[read_seal(serving).version if settings.scoring.model else serving.name] = "champion"
    for version in ledger.versions():
        role, path = named.get(version, "stored"), str(ledger.models / version)
        try:
            manifest = ledger.bundle(version).manifest
        except BundleError as error:
            models.append(Model(version, role, None, None, f"REFUSED: {error}", path))
        else:
            tested = manifest.held_out.get(manifest.recipe.main_target.name)
            auc = tested.all_exams["risk"].auc.value if tested else None
            models.append(Model(version, role, manifest.recipe.name, auc, manifest.notice, path))
    log = ledger.scan(REGISTRY).sort("sequence").drop("sequence").collect()
    return Models(models, [Decision(**row) for row in log.to_dicts()])
