"""The storage protocols on PostgreSQL."""
