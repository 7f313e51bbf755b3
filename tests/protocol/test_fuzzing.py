"""Whatever is given, a parser answers with a value that it can write back, or with a refusal in words."""

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from allot_protocol.base.problems import faults
from allot_protocol.base.times import dated
from allot_protocol.base.units import format_duration, parse_duration, parse_size
from allot_protocol.jobs.spec_forms import JobFile
from allot_protocol.jobs.specs import JobSpec
from allot_store.repositories.job_specs import StoredSpec

fuzzed = settings(max_examples=600, derandomize=True, database=None, deadline=None)
pieces = st.sampled_from([*"0019.:- eEsmhdwkKGiB\n\0²٣", "ms", "9" * 25, "inf", "nan", "\ud800"])
almost = st.lists(pieces, max_size=8).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.integers(-2, 9) | st.floats() | st.text() | almost
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(almost, inner, max_size=2), max_leaves=4
)


@fuzzed
@given(almost | values)
def test_durations(written):
    try:
        duration = parse_duration(written)
    except ValueError:
        return
    assert parse_duration(format_duration(duration)) == duration


@fuzzed
@given(almost | values)
def test_sizes(written):
    try:
        size = parse_size(written)
    except ValueError:
        return
    assert parse_size(str(size)) == size


@fuzzed
@given(
    st.sampled_from([JobSpec, JobFile]),
    st.dictionaries(st.sampled_from(list(JobSpec.model_fields)), values, max_size=2),
)
def test_job_specs(model, fields):
    try:
        spec = model.model_validate({"command": ["true"], **fields})
    except ValidationError as error:
        refusals = faults(error.errors())
    else:
        admitted = spec.model_copy(update={name: dated(getattr(spec, name), 0) for name in ("not_before", "deadline")})
        stored = StoredSpec.model_validate(admitted.model_dump(mode="json") | {"min_runtime": "1h", "grace": "1s"})
        assert stored.shape == spec.shape
        return
    assert all(refusal.sentence.encode() and refusal.remedy.encode() for refusal in refusals)
