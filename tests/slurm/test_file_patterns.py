"""The names of output files. Where Slurm 22.05 knows a symbol, the expected name is the one that it gave."""

import os
import random

import pytest

from allot_protocol.slurm.file_patterns import Names, expand, is_per_node, is_per_task, open_output

JOB = Names("700191", "my", "ada", "gpu1")


@pytest.mark.parametrize(
    ("pattern", "names", "expected"),
    [
        ("%j_%J_%x_%A_%a_%N_%n_%t_%s_%u_%%_%z_%", JOB, "700191_700191_my_700191_4294967294_gpu1_0_0_batch_ada_%_%z_%"),
        ("%5j_%5x_%5N_%3n_%3t_%7s_%20j_%3z_%08j_%3%", JOB, "700191_my_gpu1_000_000_batch_0000700191_3z_00700191_3%"),
        (r"\%j_%j\\x", JOB, r"%j_%j\x"),
        ("%%j_%%%j_%4", JOB, "%j_%700191_4"),
        ("%A_%a_%4a_%b", JOB._replace(array_job_id="700180", array_index=12), "700180_12_0012_2"),
        ("%J_%2s_%n_%2t", JOB._replace(step=3, node_index=1, task=5), "700191.3_03_1_05"),
        ("%N-%j", JOB._replace(node=None), "%N-700191"),
        ("none", JOB, "/dev/null"),
        (f"%{'9' * 5000}n", JOB, "0000000000"),
    ],
)
def test_a_pattern_is_filled_in(pattern, names, expected):
    assert expand(pattern, names) == expected


def test_a_jobs_name_stays_text_in_one_folder():
    chance = random.Random(19)
    for _ in range(2000):
        name = "".join(chance.choices(["%j", "%", "\\", "/", ".", "..", "$(x)", " ", "é"], k=chance.randint(1, 4)))
        folder, filled, file = expand("logs/%x/out", JOB._replace(name=name)).split("/")
        assert (folder, file) == ("logs", "out")
        assert filled == ("_" * len(name) if name in (".", "..") else name.replace("/", "_"))


def test_only_real_symbols_split_a_steps_output():
    patterns = ("%2t", "%n", "%N", "%%t%%n", r"\%t%n", "%j")
    assert [each for each in patterns if is_per_task(each)] == ["%2t"]
    assert [each for each in patterns if is_per_node(each)] == ["%n", "%N"]


def test_an_output_file_gets_its_folders_and_is_emptied_only_if_asked(tmp_path):
    path, contents = tmp_path / "logs" / "7" / "out", []
    for text, append in ((b"a", False), (b"b", True), (b"c", False)):
        with os.fdopen(open_output(str(path), append), "wb") as file:
            file.write(text)
        contents.append(path.read_text())
    assert contents == ["a", "ab", "c"]
