import json

import pytest

from allot_ensemble.task_files import TaskFile
from allot_ensemble.tasks import Allocation, open_body
from allot_protocol.files.text_files import FileError

GOOD = '{"id": "a", "command": ["true"]}'


@pytest.fixture
def read(tmp_path):
    def read(content, template=(), name="tasks.jsonl", **defaults):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return TaskFile(path, template, defaults)

    return read


def words(file):
    return {task.id: open_body(task.body).words for task in file.tasks}


def test_every_field(read):
    fields = {"id": 7, "command": ["run", 3, 1.0], "cpus": 2, "gpus": 1, "nodes": 3, "estimate": "2m", "after": "a"}
    file = read(f"{GOOD}\n{json.dumps(fields | {'timeout': '1h', 'retries': 4, 'env': {'SEED': 1}})}", retries=1)
    plain, task = file.tasks
    assert (task.id, task.cpus, task.gpus, task.nodes, task.estimate, task.retries) == ("7", 2, 1, 3, 120, 4)
    body = open_body(task.body)
    assert (body.words, body.env, body.timeout, file.after) == (["run", "3", "1.0"], {"SEED": "1"}, 3600, {"7": ["a"]})
    assert (plain.cpus, plain.gpus, plain.retries) == (1, 0, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_as_people_save_it(read, encoding, ending):
    lines = ["", GOOD, "  ", '{"ID": "é", "Command": "echo \u2028", "gpus": null}', ""]
    file = read(ending.join(lines).encode(encoding))
    assert (words(file), file.lines) == ({"a": ["true"], "é": ["/bin/sh", "-c", "echo \u2028"]}, {"a": 2, "é": 4})


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"id": "b", "command": ["x"]', "it is not JSON"),
        ('[{"id": "b", "command": ["x"]}]', "it is not an object. Write one whole task on each line"),
        pytest.param("[" * 100_000, "it is not JSON", id="deep"),
        (GOOD, "the id 'a' is on line 1 too"),
        ('{"command": ["x"]}', "id: it is missing"),
        ('{"id": "", "command": ["x"]}', "id: it is ''"),
        ('{"id": "b\\u001b", "command": ["x"]}', r"id: it is 'b\\x1b'"),
        ('{"id": "b"}', "command: it is missing. Give a list of words"),
        ('{"id": "b", "command": []}', "command: it is empty"),
        ('{"id": "b", "command": ["x", "\\u0000"]}', "holds a NUL"),
        ('{"id": "b", "command": ["x"], "gpu": 1}', "'gpu' is not a field. Did you mean 'gpus'?"),
        ('{"id": "b", "command": ["x"], "cpus": 0.5}', "cpus: it is .0.5.. Give a whole number from 1"),
        ('{"id": "b", "command": ["x"], "timeout": 30}', "timeout: 30 has no unit: write 30s"),
        ('{"id": "b", "command": ["x"], "env": {"A=": "1"}}', "env: 'A=' cannot be a variable"),
        ('{"id": "b", "command": ["x"], "after": ["c"]}', "after: there is no task 'c'"),
        ('{"id": "b", "command": ["x"], "after": ["b"]}', "in a cycle: 'b' after 'b'"),
    ],
)
def test_a_fault_is_told_with_its_line(read, line, complaint):
    with pytest.raises(FileError, match=f"tasks.jsonl, line 3: .*{complaint}"):
        read(f"{GOOD}\n\n{line}\n")


def test_a_long_cycle_and_many_faults_are_told_briefly(read):
    ring = (json.dumps({"id": n, "command": ["x"], "after": (n + 1) % 5000}) for n in range(5000))
    with pytest.raises(FileError, match=r"line 1: .*'0' after '1' after '2' .* and so on\. Take one link out\.$"):
        read("\n".join(ring))
    with pytest.raises(FileError, match=r"line 10: .*\nLater lines were not checked\.$"):
        read("nonsense\n" * 5000)


@pytest.mark.parametrize(("field", "lack"), [("cpus", "9 cores"), ("gpus", "9 GPUs"), ("nodes", "9 nodes")])
def test_a_task_that_is_larger_than_the_allocation(read, field, lack):
    file = read(f'{GOOD}\n{{"id": "b", "command": ["x"], "{field}": 9}}')
    file.check_fits(Allocation(9, 9, 9))
    with pytest.raises(FileError, match=f"line 2: it needs {lack}.* has 8"):
        file.check_fits(Allocation(8, 8, 8))


def test_a_value_stays_one_word(read):
    content = '\ufeffID;Prompt;GPUs;after\r\n\r\nx;"a b; $(rm -r ~) {id}";1;\r\ny;;;x\r\n'
    file = read(content, ["ask", "--text={prompt}", "{id}"], "tasks.csv")
    assert words(file) == {"x": ["ask", "--text=a b; $(rm -r ~) {id}", "x"], "y": ["ask", "--text=", "y"]}
    assert ([task.gpus for task in file.tasks], file.after, file.lines) == ([1, 0], {"y": ["x"]}, {"x": 3, "y": 4})


def test_a_row_without_an_id_is_known_by_its_values(read):
    file = read(f"lr,seed,timeout\n0.1,1,5m\n{'9' * 300},2,\n", ["train", "{lr}", "{seed}"], "grid.csv")
    assert file.tasks[0].id == "lr=0.1,seed=1"
    assert len(file.tasks[1].id) < 200


@pytest.mark.parametrize(
    ("content", "template", "complaint"),
    [
        (
            "name\nplain\na b",
            ["sh", "-c", "echo {name}"],
            r"line 3: the shell would read 'a b' as code.*ALLOT_PARAM_NAME",
        ),
        ("name\n$(id)", ["bash", "-c", "-o", "pipefail", "echo {name}"], "line 2: the shell would read"),
        ("name\nx", ["echo", "{nmae}"], "there is no parameter nmae. Did you mean 'name'"),
        ("name\nx", [], "has no column command"),
        ("name\nx\nx", ["echo", "{name}"], "line 3: the id 'name=x' is on line 2 too"),
        ("name,cpus\nx,many", ["echo", "{name}"], 'line 2: cpus: it is "many"'),
    ],
)
def test_a_fault_in_a_table(read, content, template, complaint):
    with pytest.raises(FileError, match=complaint):
        read(content, template, "tasks.csv")
