"""Linear models, fitted on the features as they are given. `plan.py` chooses each one's solver."""
