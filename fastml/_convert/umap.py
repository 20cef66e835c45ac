"""UMAP, which is converted in neither direction. Neither refusal imports umap-learn."""

from fastml._convert.conversion import refuse


def refuse_umap(cls: type) -> None:
    """Raise `ConversionError` if the class is either library's UMAP."""
    if cls.__name__ == "UMAP" and cls.__module__.partition(".")[0] in ("fastml", "umap"):
        refuse(
            cls.__name__,
            "scikit-learn has no such class, and umap-learn's and fastml's give new rows other "
            "places, since they draw other random numbers",
            "Fit the other class, with this embedding_ as its init, or keep the model with pickle.",
        )
