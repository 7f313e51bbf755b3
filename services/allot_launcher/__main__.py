"""Runs `allot up`. The CLI has checked the options, and passes them as JSON."""

import sys

from allot_protocol.base.service_settings import long_lived_objects

with long_lived_objects():
    from allot_launcher.options import LaunchError, Options
    from allot_launcher.up import up
    from allot_protocol.base.folders import FolderError
    from allot_protocol.base.service_settings import give_up
    from allot_protocol.base.sockets import CannotListenError
    from allot_protocol.base.tls import TlsError
    from allot_protocol.files.text_files import FileError, print_anything
    from allot_store.db import UnusableDatabaseError

print_anything()
try:
    up(Options.model_validate_json(sys.argv[1]))
except (LaunchError, FolderError, CannotListenError, FileError, UnusableDatabaseError, TlsError) as error:
    give_up(str(error))
except KeyboardInterrupt:
    sys.exit(130)
