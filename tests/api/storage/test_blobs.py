import io

import pytest

from allot_api.infra.vault import Vault
from allot_api.storage.uploaded_files import Parts
from allot_protocol.base.problems import ProblemError
from allot_protocol.wire.replicas import Kind
from allot_store.blobs.stores import FolderStore
from allot_store.tables.api import SecretRow


@pytest.mark.parametrize(
    ("first", "second", "newest"),
    [
        ({0: b"a", 1: b"b"}, {0: b"a", 1: b""}, 2),
        ({0: b"a", 1: b"b"}, {0: b"a"}, 1),
        ({0: b"a", 1: b""}, {0: b"a"}, 2),
        ({0: b"a", 1: b""}, {1: b"b"}, 1),
    ],
)
def test_a_gangs_checkpoint_replaces_the_last_only_if_no_part_that_mattered_is_missing(tmp_path, first, second, newest):
    parts = Parts(blobs := FolderStore(tmp_path), 7)
    for attempt, contents in enumerate((first, second), 1):
        for replica, content in contents.items():
            blobs.write(parts.key(Kind.CHECKPOINT, attempt, replica), io.BytesIO(content))
            parts.finish(attempt, replica, "")
    assert parts.newest(Kind.CHECKPOINT).attempt == newest
    assert bool(blobs.entry(parts.key(Kind.CHECKPOINT, 1, 0))) is (newest == 1)


def test_a_secret_opens_only_under_its_key_owner_and_name():
    sealed = (vault := Vault("key")).seal("owner", "NAME", "value")
    assert vault.unseal(SecretRow(owner="owner", name="NAME", sealed=sealed)) == "value"
    for opener, owner, name in ((Vault("other"), "owner", "NAME"), (vault, "other", "NAME"), (vault, "owner", "OTHER")):
        with pytest.raises(ProblemError, match="another ALLOT_SECRETS_KEY"):
            opener.unseal(SecretRow(owner=owner, name=name, sealed=sealed))
