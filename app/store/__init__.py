"""The database: SQLite by default, PostgreSQL by URL, with one schema and one set of migrations."""
