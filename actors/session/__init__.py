"""A session: one client's view of the database, and its way of reaching the actors."""
