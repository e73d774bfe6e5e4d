"""The table actor, and the handler of each request that it is sent."""
