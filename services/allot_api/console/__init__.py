"""The web console. Its pages call the functions behind `/v1`, and so have no rights or rules of their own."""
