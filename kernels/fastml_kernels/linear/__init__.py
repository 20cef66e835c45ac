"""Linear models, fitted on the columns themselves."""
