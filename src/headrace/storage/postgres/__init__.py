"""The storage protocols on PostgreSQL with PostGIS."""
