"""The database: an actor system on the reactor, the catalog, tables and sessions."""
