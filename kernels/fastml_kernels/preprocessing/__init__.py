"""Statistics of columns, and the passes that rescale them or fill in their missing values."""
