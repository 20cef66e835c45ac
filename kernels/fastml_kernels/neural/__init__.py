"""Neural networks. A batch lies across the lanes: every table of values is (units, rows)."""
