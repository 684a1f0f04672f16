"""The changes to twins: their form, the journal that keeps them, and the change streams."""
