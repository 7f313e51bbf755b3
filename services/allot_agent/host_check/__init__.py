"""This is `allot check-host`. It tries a GPU host with the agent's own code, and needs no site."""
