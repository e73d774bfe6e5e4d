"""What actors run on: the message queue, tasks, threads, ids and time."""
