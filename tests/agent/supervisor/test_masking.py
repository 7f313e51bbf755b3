import random

import pytest

from allot_agent.supervisor.masking import Mask
from allot_protocol.runtime.inherited_env import inheritable, values_to_mask


def masked(secrets, pieces):
    mask = Mask(secrets)
    return b"".join(map(mask.apply, pieces)) + mask.flush()


def test_a_log_is_the_same_however_it_was_split_and_holds_no_secret():
    chance = random.Random(14)
    for _ in range(2000):
        secrets = [bytes(chance.choices(b"ab", k=chance.randint(2, 5))) for _ in range(chance.randint(1, 3))]
        text = bytes(chance.choices(b"ab\xff", k=30))
        cuts = sorted(chance.sample(range(31), 6))
        result = masked(secrets, [text[a:b] for a, b in zip([0, *cuts], [*cuts, 30], strict=True)])
        assert not any(secret in result for secret in secrets)
        assert result == masked(secrets, [text])


def test_only_what_may_begin_a_secret_is_held_back():
    mask = Mask([b"hunter22"])
    assert [mask.apply(b"a hunt"), mask.apply(b"ing hunter2"), mask.apply(b"2\n hu"), mask.flush()] == [
        *(b"a ", b"hunting ", b"***\n ", b"hu")
    ]


def test_secrets_that_overlap_leave_no_part_of_either():
    assert masked([b"abcd", b"cdef"], [b"-abc", b"def-"]) == b"-***-"


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("HF_TOKEN", "hf_abcdefgh", ["hf_abcdefgh"]),
        ("AWS_SECRET_ACCESS_KEY", "/abc+defghij", ["/abc+defghij"]),
        ("PGPASSWORD", "12345678", ["12345678"]),
        ("DATABASE", "postgres://me:plum-tree@db/x", ["plum-tree"]),
        ("TOKENIZERS_PARALLELISM", "false", []),
        ("TOKENIZER", "bert-base-uncased", []),
        ("MAX_TOKENS", "1000000000", []),
        ("HF_TOKEN_PATH", "/home/me/.token", []),
        ("SORT_KEY", "validation_loss", []),
        ("PAD_TOKEN", "<|endoftext|>", []),
        ("REMOTE", f"https://{'k' * 20}@example.org/x", ["k" * 20]),
        ("REMOTE", "ssh://somebody@example.org/x", []),
        ("SLACK_WEBHOOK_URL", "https://example.org/T1/B2", ["https://example.org/T1/B2"]),
    ],
)
def test_inherited_values_are_masked_if_they_are_long_and_named_like_keys(name, value, hidden):
    assert values_to_mask([], {name: value}) == hidden


def test_what_describes_the_submitter_is_not_inherited():
    kept = [
        "PYTHONPATH",
        "LD_LIBRARY_PATH",
        "HF_HOME",
        "CONDA_PREFIX",
        "LOADEDMODULES",
        "BASH_FUNC_module%%",
        "NCCL_DEBUG",
    ]
    dropped = ["ALLOT_TOKEN", "CUDA_VISIBLE_DEVICES", "MASTER_ADDR", "PET_NNODES", "RANK", "WORLD_SIZE", "SLURM_JOB_ID"]
    assert list(inheritable(dict.fromkeys([*kept, *dropped, "HOME", "PWD", "SSH_AUTH_SOCK"], ""))) == kept
