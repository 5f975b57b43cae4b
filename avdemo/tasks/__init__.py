"""One folder a task, each with its network, run, train and score."""
