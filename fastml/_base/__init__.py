"""What all estimators share: parameters, input, fitted state."""
