"""Scalers and encoders."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.preprocessing import *  # noqa: F403

    from fastml.preprocessing._one_hot import OneHotEncoder
    from fastml.preprocessing._ordinal import OrdinalEncoder
    from fastml.preprocessing._scalers import MinMaxScaler, StandardScaler
    from fastml.preprocessing._target import TargetEncoder

__all__ = ["MinMaxScaler", "OneHotEncoder", "OrdinalEncoder", "StandardScaler", "TargetEncoder"]
__getattr__, __dir__ = _lazy.exports(__name__)
