"""Roll-ups: totals of the latest values of groups of twins, written to a twin for each group."""
