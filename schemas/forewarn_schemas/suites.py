"""Great Expectations suites, generated from the table schemas and the dictionary, and their Data Docs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import ChoiceLoader, DictLoader

from forewarn_schemas import gx
from forewarn_schemas.expectations import validated
from forewarn_schemas.tables import FEW_ROWS, Table
from forewarn_schemas.variables import Variable

_TOLERATED = 0.05
# GX's results quote the values that failed. Only these parts of them are kept.
_COUNTS = ("element_count", "unexpected_count", "unexpected_percent", "missing_count", "missing_percent")
# GX's own page loads scripts and fonts from other hosts.
_SECTIONS = "{% for section in sections %}{% set section_loop = loop %}{% include 'section.j2' %}{% endfor %}"


@dataclass(frozen=True)
class Rule:
    subject: str
    text: str
    expectation: gx.Expectation


@dataclass(frozen=True)
class Outcome:
    rule: Rule
    passed: bool
    observed: str


def _mostly(rows: int) -> float:
    """Stray rows are set aside, and are no news."""
    return round(max(0.01, 1 - max(_TOLERATED, (FEW_ROWS + 0.5) / max(1, rows))), 4)


def is_true(subject: str, column: str, text: str, rows: int) -> Rule:
    return Rule(subject, text, gx.ExpectColumnValuesToBeInSet(column=column, value_set=[True], mostly=_mostly(rows)))


def table_rules(table: Table, rows: int) -> list[Rule]:
    """For typed rows, with a column `readable NAME` beside each."""
    rules = []
    for column in table.columns:
        subject = f"{table.name}.{column.name}"
        if not column.may_be_blank:
            expectation = gx.ExpectColumnValuesToNotBeNull(column=column.name, mostly=_mostly(rows))
            rules.append(Rule(subject, f"is filled with a readable {column.type}", expectation))
        else:
            rules.append(is_true(subject, f"readable {column.name}", "is blank or readable", rows))
        if column.closed:
            known = gx.ExpectColumnValuesToBeInSet(column=column.name, value_set=list(column.words))
            rules.append(Rule(subject, f"is one of {', '.join(column.words)}", known))
    return rules


def variable_rules(name: str, variable: Variable, rows: int) -> list[Rule]:
    """For a column `NAME` of converted values, and a column `NAME has a known unit`."""
    low, high = variable.plausible
    plausible = gx.ExpectColumnValuesToBeBetween(column=name, min_value=low, max_value=high, mostly=_mostly(rows))
    return [
        Rule(name, f"lies between {low:g} and {high:g} {variable.unit}".strip(), plausible),
        is_true(name, f"{name} has a known unit", "has a known unit", rows),
    ]


def freshness_rule(feed: str, hours: float) -> Rule:
    """For a column `hours since FEED`."""
    expectation = gx.ExpectColumnMaxToBeBetween(column=f"hours since {feed}", max_value=hours)
    return Rule(feed, f"has delivered within {hours:g} hours", expectation)


def ledger_rules(
    name: str, key: Sequence[str], words: Mapping[str, Iterable[str]], probabilities: Sequence[str]
) -> list[Rule]:
    """For the key's columns, with `key` as one hash of them all."""
    subject = f"ledger.{name}"
    return [
        Rule(subject, f"has one row per {', '.join(key)}", gx.ExpectColumnValuesToBeUnique(column="key")),
        *(Rule(subject, f"has every {column}", gx.ExpectColumnValuesToNotBeNull(column=column)) for column in key),
        *(
            Rule(subject, f"has a known {column}", gx.ExpectColumnValuesToBeInSet(column=column, value_set=list(known)))
            for column, known in words.items()
        ),
        *(
            Rule(
                subject,
                f"has {column} from 0 to 1",
                gx.ExpectColumnValuesToBeBetween(column=column, min_value=0, max_value=1),
            )
            for column in probabilities
        ),
    ]


def validate(name: str, frame: pd.DataFrame, rules: Sequence[Rule]) -> tuple[list[Outcome], str]:
    """Each rule's outcome, and the suite's page of Data Docs as a piece of HTML. Neither holds a value of `frame`."""
    expectations = [rule.expectation.copy(update={"meta": {"rule": number}}) for number, rule in enumerate(rules)]
    form = {"result_format": "BASIC", "partial_unexpected_count": 0}
    results = validated(frame, name, expectations, form)
    outcomes = {}
    for result in results.results:
        number, config = result.expectation_config.meta.pop("rule"), result.expectation_config
        is_age = config.kwargs["column"].startswith("hours since")
        kept = {key: value for key, value in result.result.items() if key in _COUNTS}
        if is_age and "observed_value" in result.result:
            kept["observed_value"] = float(result.result["observed_value"])  # GX cannot print NumPy's numbers
        result.result, result.exception_info = kept, {}
        observed = (
            f"{kept.get('observed_value', 0):,.0f} hours"
            if is_age
            else f"not so in {kept.get('unexpected_count', 0):,} rows"
        )
        outcomes[number] = Outcome(rules[number], bool(result.success), observed if kept else "could not be checked")
    results.meta = {
        "expectation_suite_name": name,
        "great_expectations_version": results.meta["great_expectations_version"],
    }
    view: Any = gx.DefaultJinjaPageView()
    view.env.loader = ChoiceLoader([DictLoader({"page.j2": _SECTIONS}), view.env.loader])
    results.meta |= {"run_id": {"run_name": name, "run_time": None}, "batch_markers": {}, "batch_spec": {}}
    document = gx.ValidationResultsPageRenderer().render(results)
    document.sections = document.sections[1:]  # the first is of the run, and of this machine
    return [outcomes[number] for number in sorted(outcomes)], view.render(document)
