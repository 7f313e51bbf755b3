import pytest

from allot_protocol.files.text_files import FileError
from allot_sim.scenario.files import read_scenario

SITE = """
clusters: [{name: east, region: eu, nodes: 2}, {name: west, region: us, nodes: 2}]
budgets: [{name: a, regions: [eu]}, {name: b}]
simulation: {duration: 1d, warmup: 0}
"""


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("a,east,1,59,60,", "line 4, column gpus: The share of a comes to 8 GPUs .* 1 GPU for line 4"),
        ("b,east,3,0,60,3", "line 4, column gpus: .* it would have 9 booked"),
        ("a,west,1,0,60,", "line 4, column cluster: .* budget a allows eu"),
    ],
)
def test_a_scenario_books_no_more_than_a_live_site_would(tmp_path, row, complaint):
    (tmp_path / "site.yaml").write_text(SITE)
    (tmp_path / "jobs.csv").write_text("id,submit,user,budget,gpus,runtime\n1,0,ann,a,1,60\n")
    (tmp_path / "bookings.csv").write_text(
        f"budget,cluster,gpus,at,length,replicas\na,east,8,0,60,\na,east,8,200,60,\n{row}"
    )
    with pytest.raises(FileError, match=complaint):
        read_scenario(tmp_path)
