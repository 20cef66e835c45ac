"""The losses that linear models, boosting and networks share, with their derivatives."""
