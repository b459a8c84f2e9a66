"""Starting, launching and resuming a run."""
