"""Markov random fields."""

from fastml.mrf._field import MarkovRandomField
from fastml.mrf._potts import PottsSegmenter

__all__ = ["MarkovRandomField", "PottsSegmenter"]
