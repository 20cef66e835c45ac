"""Data as every family sees it: the row source, row access, labels, bins and counts."""
