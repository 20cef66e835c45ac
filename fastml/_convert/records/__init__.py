"""What a model file keeps of scikit-learn's objects, and how the installed release gets them back.

Each file has a dict `RECORDS`, from the name of a class to its `Record`. It is imported when such
a class is first met. A record's names are part of the file format. What stands for them in
scikit-learn is not: when that changes, mend the record.
"""

import importlib

from fastml._convert.records.record import Record

__all__ = ["Record", "record_named", "recorded_class", "recorded_name"]

# The file that has the records of each public module.
FILES = {
    "sklearn.calibration": "calibration",
    "sklearn.cluster": "converted",
    "sklearn.compose": "compositions",
    "sklearn.decomposition": "models",
    "sklearn.dummy": "models",
    "sklearn.ensemble": "ensembles",
    "sklearn.feature_extraction": "text",
    "sklearn.feature_extraction.text": "text",
    "sklearn.feature_selection": "selectors",
    "sklearn.frozen": "compositions",
    "sklearn.impute": "imputers",
    "sklearn.isotonic": "calibration",
    "sklearn.linear_model": "models",
    "sklearn.model_selection": "searches",
    "sklearn.multiclass": "ensembles",
    "sklearn.multioutput": "ensembles",
    "sklearn.naive_bayes": "models",
    "sklearn.neighbors": "converted",
    "sklearn.neural_network": "converted",
    "sklearn.pipeline": "compositions",
    "sklearn.preprocessing": "preprocessing",
    "sklearn.svm": "svm",
    "sklearn.tree": "converted",
}


def record_named(name: str) -> Record | None:
    """Return the record of a class such as "sklearn.impute.KNNImputer", if it has one."""
    module, _, own = name.rpartition(".")
    if module not in FILES:
        return None
    return importlib.import_module(f"{__name__}.{FILES[module]}").RECORDS.get(own)


def recorded_class(name: str) -> type | None:
    """Return the class of this name, if it has a record."""
    if (record := record_named(name)) is None:
        return None
    module, _, own = name.rpartition(".")
    return getattr(importlib.import_module(record.home or module), own, None)


def recorded_name(cls: type) -> str | None:
    """Return the name that `recorded_class` takes. A subclass has none."""
    modules = [module for module in FILES if f"{cls.__module__}.".startswith(f"{module}.")]
    names = (f"{module}.{cls.__name__}" for module in modules)
    return next((name for name in names if recorded_class(name) is cls), None)
