"""The bodies of the API that are about jobs. `specs` is a job as it is submitted, and `views` as it is shown."""
