"""In which clusters a job may wait, and from when. Dependencies, deadlines and preferences decide that."""
