"""The agent's side of the site: its calls to the API, and the state machine that follows its orders."""
