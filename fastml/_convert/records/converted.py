"""Models whose state is private, such as trees. A file keeps their namesake in fastml.

Only those are listed that give the same bits after the way there and back.
"""

from typing import Any

from fastml._convert import from_sklearn, to_sklearn
from fastml._convert.conversion import Fields, is_fitted
from fastml._convert.records.record import Record, fill_from, require


def _restore(model: Any, state: Fields) -> None:
    twin = to_sklearn(state["namesake"])
    require(type(twin) is type(model), model, "namesake")
    fill_from(model, twin)


CONVERTED = Record(
    computed={"namesake": from_sklearn},
    restore=_restore,
    scratch=None,
    predicts_with=(),  # the namesake has those, and its conversion refuses any that is lost
    is_fitted=is_fitted,
)
RECORDS = dict.fromkeys(
    (
        *("DecisionTreeClassifier", "DecisionTreeRegressor"),
        *("KNeighborsClassifier", "KNeighborsRegressor"),
        *("MLPClassifier", "MLPRegressor"),
        *("KMeans", "MiniBatchKMeans"),
    ),
    CONVERTED,
)
