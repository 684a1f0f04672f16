"""What `headrace processor` runs beside its routes, to behave as the edgecommons processor does."""
