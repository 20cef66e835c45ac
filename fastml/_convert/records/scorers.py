"""Scorers, and requests for metadata, as the arguments that would make them."""

from typing import Any

from sklearn.metrics import make_scorer
from sklearn.metrics._scorer import _Scorer
from sklearn.utils.metadata_routing import MetadataRequest

from fastml._convert.conversion import Fields

REQUESTS = "_metadata_request"


def requests_of(owner: Any) -> Fields | None:
    """Return the alias of each method's arguments, or None if the user has requested nothing."""
    return vars(owner)[REQUESTS]._serialize() if REQUESTS in vars(owner) else None


def give_requests(owner: Any, requests: Fields) -> None:
    """Do as `set_fit_request` and its kin do, whether or not routing is enabled."""
    vars(owner)[REQUESTS] = request = MetadataRequest(owner=owner)
    for method, aliases in requests.items():
        for argument, alias in aliases.items():
            getattr(request, method).add_request(param=argument, alias=alias)


def is_scorer(value: Any) -> bool:
    """Return whether `make_scorer` or `get_scorer` made it."""
    return type(value) is _Scorer


def scorer_parts(scorer: Any) -> Fields:
    """Return what `scorer_from` takes."""
    return {
        "metric": scorer._score_func,
        "greater_is_better": scorer._sign > 0,
        "response_method": scorer._response_method,
        "arguments": scorer._kwargs,
        "requests": requests_of(scorer),
    }


def scorer_from(parts: Fields) -> Any:
    """Return the scorer that `scorer_parts` described."""
    scorer = make_scorer(
        parts["metric"],
        greater_is_better=parts["greater_is_better"],
        response_method=parts["response_method"],
        **parts["arguments"],
    )
    if parts["requests"] is not None:
        give_requests(scorer, parts["requests"])
    return scorer
