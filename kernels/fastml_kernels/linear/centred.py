"""Moved to `data/centring.py`."""

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.centring import shifted_chunks as pieces
from fastml_kernels.linear.data_term import DataTerm

__all__ = ["Centred", "pieces"]


class Centred(CentredRows):
    """`CentredRows` under its other names."""

    def __init__(self, *args, has_mean=None, **kwargs):  # type: ignore[no-untyped-def]
        if has_mean is not None:
            kwargs["with_mean"] = has_mean
        super().__init__(*args, **kwargs)
        self.has_mean, self.weight = self.with_mean, self.total_weight

    def data_term(self, t: int) -> DataTerm:
        """Return the problem of target t, about its mean."""
        targets = self.Y[:, t] - self.y_mean[t]
        return DataTerm(self.source, self.origin, lambda block: (targets[block.cut], block.weights))
