"""Why a job waits or was stopped, in sentences. It also finds what would start sooner."""
