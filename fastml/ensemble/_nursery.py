"""The old name of `TreeFactory`."""

from fastml.ensemble._tree_factory import TreeFactory

Nursery = TreeFactory  # TRANSITIONAL
