"""Puts the parts together. Each file here wires one part to the others."""
