"""The one buffer through which a process writes its counts, outcomes and calls."""
