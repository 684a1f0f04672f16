"""@contexts, compiled once into tables of terms."""
