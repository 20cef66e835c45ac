"""Vectorisers. A vocabulary is kept as its terms, in the order of their columns."""

from typing import Any

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record, require

# Whether the stop words have been checked against the tokeniser.
_SCRATCH = ("_stop_words_id",)


def _terms(vectorizer: Any) -> list[Any]:
    vocabulary = vectorizer.vocabulary_
    terms = sorted(vocabulary, key=vocabulary.__getitem__)
    columns = [vocabulary[term] for term in terms]
    require(columns == list(range(len(terms))), vectorizer, "vocabulary_")
    return terms


def _restore_vocabulary(vectorizer: Any, state: Fields) -> None:
    terms = state["terms"]
    vectorizer.vocabulary_ = {term: column for column, term in enumerate(terms)}
    require(len(vectorizer.vocabulary_) == len(terms), vectorizer, "vocabulary_")


def _restore_names(vectorizer: Any, state: Fields) -> None:
    _restore_vocabulary(vectorizer, state)
    vectorizer.feature_names_ = list(state["terms"])


_COUNTS = Record(
    optional=("fixed_vocabulary_",),
    computed={"terms": _terms},
    restore=_restore_vocabulary,
    scratch=_SCRATCH,
    is_fitted=lambda vectorizer: "vocabulary_" in vars(vectorizer),
)
RECORDS = {
    "CountVectorizer": _COUNTS,
    "DictVectorizer": _COUNTS._replace(optional=(), restore=_restore_names),
    "FeatureHasher": Record(),
    "HashingVectorizer": Record(scratch=_SCRATCH),
    "TfidfTransformer": Record(optional=("idf_",), per_column=("idf_",)),
    "TfidfVectorizer": _COUNTS._replace(private={"weighting": "_tfidf"}),
}
