from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from allot_protocol.files.text_files import FileError
from allot_protocol.files.yaml_files import read_file, write_yaml
from allot_protocol.settings.series import shortened
from allot_protocol.settings.site import SiteFile, SiteSettings

HOUR = timedelta(hours=1)
BERLIN = ", zone: Europe/Berlin"


@pytest.fixture
def read(tmp_path):
    def series(content, options="", subject="price"):
        (tmp_path / "p.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        rate = f"{{file: p.csv{options}}}" if options else "p.csv"
        (tmp_path / "site.yaml").write_text(f"clusters:\n- name: a\n  watts_per_gpu: 900\n  {subject}: {rate}\n")
        found = getattr(read_file(tmp_path / "site.yaml", SiteFile).clusters[0], subject)
        return found.start, found.step, found.values

    return series


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("time,price\n2026-01-13T00:00:00Z,1.5\n2026-01-13T01:00:00Z,-0.25\n", ""),
        ("2026-01-13 01:00+01:00,1.5\n2026-01-13 02:00+01:00,-0.25", ""),
        ("\ufeffTIME;Price\r\n\r\n2026-01-13T01:00Z;-0,25\r\n;\r\n2026-01-13T00:00Z;1,500\r\n", ""),
        ("time\tprice\n1768262400\t1.5\n1768266000000\t\N{MINUS SIGN}0.25\n".encode("utf-16"), ""),
        ("Prices\nExported,2026-02-01\n\nid,Time (UTC),price,note\n1,1/13/26 0:00,$1.50,\n2,1/13/26 1:00,-$0.25,x", ""),
        (
            "Datum;Anfang;Ende;Preis [€]\n13.01.2026;01:00;02:00;1,5\n13.01.2026;02:00;03:00;-0,25".encode("cp1252"),
            BERLIN,
        ),
        ('when,value\n"Jan 12, 2026 7:00 PM",1.5\n"Jan 12, 2026 8:00 PM",-.25\nSource: us', ", zone: America/New_York"),
        ("time,price\n2026-01-13T00:00Z,£1.50\n2026-01-13T01:00Z,-£0.25\n".encode("cp1252"), ""),
        ("time|price\n2026-01-13T00:00Z|1.5\n\ufefftime|price\n2026-01-13T01:00Z|-0.25\nTotal|-0.25\n", ""),
        ("Hour ending (UTC),price\n13-Jan-2026 01:00,1.5\n13-Jan-2026 02:00,-0.25\n", ""),
        ("time,price\n,EUR\n2026-01-12 24:00 UTC,1.5\n2026-01-13 02:00 CET,-0.25\n2026-01-13 02:00Z,n/e\n", BERLIN),
        (
            "HourDK;HourUTC;A;B\n2026-01-13 01:00;2026-01-13 00:00;7;1.500,0\n2026-01-13 02:00;2026-01-13 01:00;8;-250",
            ", column: b, scale: 0.001",
        ),
    ],
)
def test_one_series_as_different_programs_save_it(read, content, options):
    assert read(content, options) == (utc(2026, 1, 13), HOUR, [1.5, -0.25])


def test_one_file_gives_both_price_and_carbon(read):
    content = "from,to,Spot price,CO2 (g/kWh)\n2026-01-13T00:00Z,2026-01-13T00:30Z,2,300\n2026-01-13T00:30Z,,3,200\n"
    assert read(content) == (utc(2026, 1, 13), HOUR / 2, [2, 3])
    assert read(content, subject="carbon")[2] == [300, 200]


def test_the_clocks_go_forward(read):
    rows = [("01", "02", "1"), ("02", "03", ""), ("03", "04", "2"), ("04", "05", "3")]
    content = '"MTU (CET/CEST)","Day-ahead Price [EUR/MWh]","BZN|DE-LU"\n' + "".join(
        f'"29.03.2026 {start}:00 - 29.03.2026 {end}:00","{value}"\n' for start, end, value in rows
    )
    assert read(content) == (utc(2026, 3, 29), HOUR, [1, 2, 3])
    with pytest.raises(FileError, match=r"line 3.*is no time in Europe/Brussels, where the clocks went forward"):
        read(content.replace('""', '"9"'))


def test_the_clocks_go_back(read):
    def of(*order):
        rows = ["01:00,1", "02:00,2", "02:00,3", "03:00,4", "04:00,5"]
        return read("time,price\n" + "".join(f"2026-10-25 {rows[index]}\n" for index in order), BERLIN)

    assert of(0, 1, 2, 3, 4) == of(4, 3, 2, 1, 0) == (utc(2026, 10, 24, 23), HOUR, [1, 2, 3, 4, 5])
    with pytest.raises(FileError, match=r"line 5.*came twice as the clocks went back"):
        of(3, 1, 0, 2, 4)
    with pytest.raises(FileError, match=r"line 4.*no row for 2026-10-25T02:00:00\+01:00"):
        of(0, 1, 3, 4)


def test_daily_values_last_for_their_local_days(read):
    content = "date,price\n" + "".join(f"2026-03-{day},{day}\n" for day in (28, 29, 30, 31))
    assert read(content, BERLIN) == (utc(2026, 3, 27, 23), HOUR, [28] * 24 + [29] * 23 + [30] * 24 + [31] * 24)


def test_what_is_ambiguous_can_be_said(read):
    content = "time;price\n01/02/2026 00:00;1,250\n01/02/2026 01:00;2,500\n"
    assert read(content, ", zone: UTC, dates: day-first, decimal: comma") == (utc(2026, 2, 1), HOUR, [1.25, 2.5])
    assert read(content, ", zone: UTC, dates: month-first, decimal: point") == (utc(2026, 1, 2), HOUR, [1250, 2500])


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("D00:00Z,1 D01:00Z,1 D03:00Z,1", "line 4, column time: there is a gap, with no row for 2026-01-13T02:00:00Z"),
        ("D00:00Z,1 D01:00Z, D02:00Z,1", "line 3, column price: there is no value for 2026-01-13T01:00:00Z"),
        ("D00:00Z,1 D01:00Z,1 D02:00+01:00,2", r"line 4, column time: 2026-01-13T02:00:00\+01:00 is also on line 3"),
        ("D00:00Z,1 D01:00Z,1 D02:00Z,1 D02:15Z,1", "line 5.*is only 15m after line 4"),
        ("D00:00,1 D01:00,1", "line 2.*names no time zone.*price: {file: p.csv, zone: Europe/Berlin}"),
        ("01/02/2026,1 02/02/2026,1", "line 2.*could have the day or the month first.*dates: day-first"),
        ('D00:00Z,"1,250" D01:00Z,2', "line 2.*could be a fraction or thousands.*decimal: comma"),
        ('D00:00Z,1.5 D01:00Z,"2,5"', "line 3.*no number with a decimal point"),
        ("D00:00Z,1,5 D01:00Z,2,5", "line 2: it has 3 cells"),
        ("D00:00Z,cheap D01:00Z,1 D02:00Z,1", "line 2.*'cheap' is not a number"),
        ("soon,1 D01:00Z,1 D02:00Z,1", "line 2.*'soon' is not a time"),
        ("D00:00Z,1 2026-02-30T00:00Z,1", "line 3.*is no date"),
        ("D00:00Z,1e12 D01:00Z,1", "line 2.*too large"),
        ("D00:00Z,1", "fewer than two values"),
        ("", "no row with a date and a number"),
    ],
)
def test_a_bad_series_is_refused_with_its_line(read, rows, said):
    with pytest.raises(FileError, match=rf"site.yaml, line 4: clusters\[0\].price: .*p.csv.*{said}"):
        read("time,price\n" + rows.replace(" ", "\n").replace("D", "2026-01-13T"))


def test_a_column_or_a_zone_is_not_guessed(read):
    content = "time,DE,FR\n2026-01-13T00:00Z,1,2\n2026-01-13T01:00Z,3,4\n"
    for options, said in (
        ("", "not clear which column holds the price: 'DE', 'FR'"),
        (", column: PL", "has no column 'PL'"),
        (", zone: Europe/Berln", "Europe/Berln"),
        (", colum: FR", "Did you mean 'column'"),
    ):
        with pytest.raises(FileError, match=said):
            read(content, options)
    with pytest.raises(FileError, match="not clear which column holds the carbon: 'price'"):
        read("time,price\n2026-01-13T00:00Z,1\n2026-01-13T01:00Z,3\n", subject="carbon")


def test_settings_that_came_from_no_file_open_none(read, tmp_path):
    read("time,price\n2026-01-13T00:00Z,1\n2026-01-13T01:00Z,3\n")
    for rate in (str(tmp_path / "p.csv"), {"file": str(tmp_path / "p.csv")}):
        with pytest.raises(ValidationError, match="a file can be named only in a site file"):
            SiteSettings.model_validate({"clusters": [{"name": "a", "price": rate}]})


def test_a_summary_is_short_and_stands_only_for_its_own_values(tmp_path):
    def site(last):
        series = {"start": "2026-01-01T00:00:00Z", "step": "1h", "values": [*range(8759), last]}
        return SiteSettings.model_validate({"clusters": [{"name": "a", "price": series}]})

    (file := tmp_path / "site.yaml").write_text(write_yaml(shortened(site(1).as_written())))
    assert len(file.read_text()) < 300
    assert read_file(file, SiteSettings, stored_series=lambda: [site(1).clusters[0].price]) == site(1)
    with pytest.raises(FileError, match=r"line 6: .*price.values: this summary stands for values that are not at hand"):
        read_file(file, SiteSettings, stored_series=lambda: [site(1.0001).clusters[0].price])


def test_a_stand_in_for_a_missing_value_is_no_clean_hour(read):
    with pytest.raises(FileError, match="carbon: it has -999, which is below zero"):
        read("time,carbon\n2026-01-13T00:00Z,300\n2026-01-13T01:00Z,-999\n", subject="carbon")
