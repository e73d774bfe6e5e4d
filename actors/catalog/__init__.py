"""The catalog: the actor that owns every definition."""
