"""t-SNE, whose fitted state is the same in both libraries."""

from fastml._convert.conversion import Conversion

CONVERSIONS = {
    "TSNE": Conversion(
        ("embedding_", "kl_divergence_", "learning_rate_", "n_iter_"),
        our_state=lambda theirs, _: {"_n_columns": int(theirs.n_features_in_)},
        keeps_float32=True,
    )
}
