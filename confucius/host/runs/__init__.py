"""Opening a run folder, planning it, and each command's list of jobs."""
