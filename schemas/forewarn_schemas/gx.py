"""Great Expectations, imported safely. Forewarn takes it from here and nowhere else.

GX imports Spark Connect if it can. Under `python -c`, PySpark takes that import for its own doctests and calls
`sys.exit(0)`, so a job would end without a word. Spark Connect is therefore hidden while GX loads.
"""

import logging
import sys

logging.getLogger("great_expectations").setLevel(logging.ERROR)
_CONNECT = "pyspark.sql.connect"
_hidden = sys.modules.setdefault(_CONNECT, None) is None  # type: ignore[arg-type]
try:
    from great_expectations import ExpectationSuite, get_context
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.expectations.core.expect_column_max_to_be_between import ExpectColumnMaxToBeBetween
    from great_expectations.expectations.core.expect_column_to_exist import ExpectColumnToExist
    from great_expectations.expectations.core.expect_column_values_to_be_between import ExpectColumnValuesToBeBetween
    from great_expectations.expectations.core.expect_column_values_to_be_in_set import ExpectColumnValuesToBeInSet
    from great_expectations.expectations.core.expect_column_values_to_be_unique import ExpectColumnValuesToBeUnique
    from great_expectations.expectations.core.expect_column_values_to_not_be_null import ExpectColumnValuesToNotBeNull
    from great_expectations.expectations.expectation import Expectation
    from great_expectations.render.renderer.page_renderer import ValidationResultsPageRenderer
    from great_expectations.render.view.view import DefaultJinjaPageView
finally:
    if _hidden:
        del sys.modules[_CONNECT]

__all__ = [
    "DefaultJinjaPageView",
    "ExpectColumnMaxToBeBetween",
    "ExpectColumnToExist",
    "ExpectColumnValuesToBeBetween",
    "ExpectColumnValuesToBeInSet",
    "ExpectColumnValuesToBeUnique",
    "ExpectColumnValuesToNotBeNull",
    "Expectation",
    "ExpectationSuite",
    "ProgressBarsConfig",
    "ValidationResultsPageRenderer",
    "get_context",
]
