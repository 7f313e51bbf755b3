"""Each page: what it shows, and what its forms do."""
