"""What operators need of the API: the doctor's findings and metrics. It also sets a new database up."""
