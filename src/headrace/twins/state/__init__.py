"""Current values: the stored rows, and one write-back cache before them."""
