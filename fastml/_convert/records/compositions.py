"""Pipelines, and the other ways to put transformers together."""

from typing import Any

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record

# The names of the columns that came out of transformers which cannot tell them.
_OUTPUT_NAMES = {"output_names": "_transformers_feature_names_out"}


def _restore_columns(model: Any, state: Fields) -> None:
    model._transformer_to_input_indices = state["input_indices"]
    model._columns = [columns for name, _, columns in model.transformers_ if name != "remainder"]
    others = [columns for name, _, columns in model.transformers_ if name == "remainder"]
    model._remainder = ("remainder", model.remainder, others[0] if others else [])


def _restore_target(model: Any, state: Fields) -> None:
    model._training_dim = state["target_ndim"]


RECORDS = {
    "ColumnTransformer": Record(
        ("transformers_", "sparse_output_"),
        ("output_indices_",),
        private=_OUTPUT_NAMES,
        computed={"input_indices": lambda model: model._transformer_to_input_indices},
        restore=_restore_columns,
    ),
    "FeatureUnion": Record(private=_OUTPUT_NAMES),  # it fits its transformers in place
    "FrozenEstimator": Record(),
    "Pipeline": Record(predicts_with=("steps",)),  # and so does this
    "TransformedTargetRegressor": Record(
        ("regressor_", "transformer_"),
        computed={"target_ndim": lambda model: model._training_dim},
        restore=_restore_target,
        predicts_with=(),
    ),
    "make_column_selector": Record(),
}
