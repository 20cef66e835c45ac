"""Linear models by stochastic gradient descent: one step for each row."""
