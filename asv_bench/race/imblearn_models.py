"""imbalanced-learn behind fastml's names."""

from imblearn.over_sampling import SMOTE

__all__ = ["SMOTE"]
