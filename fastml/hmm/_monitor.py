"""hmmlearn's monitor of the convergence of Baum-Welch."""

from collections import deque


class ConvergenceMonitor:
    """Records the log-likelihood at the start of each iteration, and decides when to stop.

    To stop by another rule, override `converged`, and assign an instance to a model's `monitor_`.

    Parameters
    ----------
    tol : float
        The fit stops when the log-likelihood gains less than this.
    n_iter : int
        The maximum number of iterations.
    verbose : bool
        It is stored for subclasses to use. The model itself shows the progress.

    Attributes
    ----------
    history : deque of float
        The log-likelihoods that have been reported.
    iter : int
        Their number.

    Examples
    --------
    >>> from fastml.hmm import ConvergenceMonitor
    >>> monitor = ConvergenceMonitor(0.01, 10, False)
    >>> for log_likelihood in (-9.0, -5.0, -4.999):
    ...     monitor.report(log_likelihood)
    >>> monitor.iter, monitor.converged
    (3, True)
    """

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol = tol
        self.n_iter = n_iter
        self.verbose = verbose
        self.iter = 0
        self.history: deque[float] = deque()

    def __repr__(self) -> str:
        fields = {**vars(self), "history": list(self.history)}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in sorted(fields.items()))})"

    def report(self, log_prob: float) -> None:
        """Record the log-likelihood of an iteration.

        Parameters
        ----------
        log_prob : float
            The log-likelihood of all the sequences.
        """
        self.history.append(log_prob)
        self.iter += 1

    @property
    def converged(self) -> bool:
        """Whether the last gain is under `tol` or, as in hmmlearn, the iterations have run out."""
        has_stalled = len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol
        return self.iter == self.n_iter or has_stalled
