"""Current values: the stored rows, and one write-back cache in front of them."""
