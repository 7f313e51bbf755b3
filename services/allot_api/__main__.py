"""Starts the API when it is run as `python -m allot_api`."""

# The process for dry runs runs this file too, and has no use for the rest of the API.
if __name__ == "__main__":
    from allot_api.startup import main

    main()
