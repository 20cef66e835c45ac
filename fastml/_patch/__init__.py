"""Running code that was written for scikit-learn. `docs/running.md` says what a user sees."""

import contextlib
from typing import Any

from fastml._patch import consumers, in_turn, subclasses, swapping, workers
from fastml._patch.hooks import after_import

# It holds what undoes each change, while the patch is on.
_undo: contextlib.ExitStack | None = None


def patch_sklearn() -> None:
    """Give your own code fastml's classes and functions when it imports scikit-learn's.

    Call it before those imports: a name that is already bound keeps its object. It covers
    `sklearn` and `hmmlearn.hmm`, on every thread and in worker processes that start later. A name
    that fastml lacks stays as it is, and installed libraries keep the originals. shap's explainers
    and skl2onnx's converters take fastml's models while the patch is on.

    `python -m fastml script.py` and IPython's `%load_ext fastml` call it for you. A second call
    does nothing.

    Examples
    --------
    >>> import fastml
    >>> __name__ = "__main__"  # as in a script of your own
    >>> fastml.patch_sklearn()
    >>> from sklearn.svm import SVC, l1_min_c
    >>> SVC is fastml.svm.SVC, l1_min_c.__module__
    (True, 'sklearn.svm._bounds')
    >>> fastml.unpatch_sklearn()
    """
    global _undo
    if _undo is None:
        _undo = contextlib.ExitStack()
        after_import(swapping.may_have_namesakes, swapping.swap_names, _undo)
        after_import(subclasses.defines_estimator, subclasses.watch_subclasses, _undo)
        after_import(consumers.is_consumer, consumers.accept_our_models, _undo)
        after_import(in_turn.defines_parallel, in_turn.delay_workers, _undo)
        after_import(workers.starts_workers, workers.pass_on_patch, _undo)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Names that are already bound, and models, stay fastml's.

    Without the patch, it does nothing.

    Examples
    --------
    >>> import fastml
    >>> __name__ = "__main__"  # as in a script of your own
    >>> fastml.patch_sklearn()
    >>> fastml.unpatch_sklearn()
    >>> from sklearn.svm import SVC
    >>> SVC.__module__
    'sklearn.svm._classes'
    """
    global _undo
    if _undo is not None:
        _undo.close()
        _undo = None


def load_ipython_extension(shell: Any) -> None:
    """Answer `%load_ext fastml`."""
    patch_sklearn()


def unload_ipython_extension(shell: Any) -> None:
    """Answer `%unload_ext fastml`."""
    unpatch_sklearn()
