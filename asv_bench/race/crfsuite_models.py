"""CRFsuite, under the name that the race asks for."""

from sklearn_crfsuite import CRF

__all__ = ["CRF"]
