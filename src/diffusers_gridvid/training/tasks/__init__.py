"""What each kind of network learns: one file a task."""
