"""Everything of an embedded store, through a portable file, into another store."""
