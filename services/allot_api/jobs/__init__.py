"""What can be done to a job once it is stored. Routes and the console both call these."""
