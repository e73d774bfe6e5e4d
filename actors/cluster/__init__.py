"""The journal's log on etcd: following it, taking it over, and appending to it."""
