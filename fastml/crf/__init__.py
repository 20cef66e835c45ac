"""Linear-chain conditional random fields, with sklearn-crfsuite's API."""

from fastml.crf._crf import CRF
from fastml.crf._matrix_form import best_path, log_partition, marginals, path_score

__all__ = ["CRF", "best_path", "log_partition", "marginals", "path_score"]
