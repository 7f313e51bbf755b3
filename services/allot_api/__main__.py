"""Starts the API when it is run as `python -m allot_api`."""

from allot_protocol.base.service_settings import long_lived_objects

# The process for dry runs runs this file too, and has no use for the rest of the API.
if __name__ == "__main__":
    with long_lived_objects():
        from allot_api.startup import main

    main()
