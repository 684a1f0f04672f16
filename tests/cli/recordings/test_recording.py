"""Each way of saving the same recording gives the same readings, or a message that names the cause."""

import gzip
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.recording import Recording
from headrace.cli.signal_updates import timestamp

FIRST, SECOND = "2024-03-14T08:00:00Z", "2024-03-14T08:01:00Z"
PLAIN = "time,Débit,level\n2024-03-14 08:00:00,1234.5,-3\n2024-03-14 08:01:00,12.25,4\n"
EXPECTED = [(FIRST, {"Débit": 1234.5, "level": -3}), (SECOND, {"Débit": 12.25, "level": 4})]


@pytest.fixture
def load(tmp_path: Path):
    def load(content: str | bytes, **options) -> Recording:
        path = tmp_path / "recording"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Recording(path, ReadOptions(**options))

    return load


def readings(recording: Recording) -> list[tuple[str, dict]]:
    return [(timestamp(row.time_us), dict(row.readings)) for row in recording.rows()]


def table(*rows: str) -> str:
    return "\n".join(rows).replace("T1", "2024-03-14 08:00:00").replace("T2", "2024-03-14 08:01:00")


SAME = {
    "plain": PLAIN,
    "windows": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-le"),
    "windows-1252": PLAIN.encode("cp1252"),
    "decomposed accents": PLAIN.replace("é", "e\u0301"),
    "gzip": gzip.compress(PLAIN.encode()),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "grouped thousands": table("time;Débit;level", "T1;1.234,5;−3", "T2;12,25;4"),
    "quoted thousands": table("time,Débit,level", 'T1,"1,234.5",(3)', "T2,12.25,4"),
    "title rows": table("Pump 7, north", "Exported,T2,", "", PLAIN),
    "sep line": "sep=|\n" + PLAIN.replace(",", "|"),
    "commented header": "# made by a logger\n# " + PLAIN,
    "units row": table("time,Débit,level", ",l/s,m", "T1,1234.5,-3", "T2,12.25,4"),
    "group row": table(",Pump,Tank", PLAIN),
    "total row": PLAIN + "\nTotal,1246.75,1\n,,\n",
    "repeated header": table("time,Débit,level", "T1,1234.5,-3", "time,Débit,level", "T2,12.25,4"),
    "R row names": table('"time","Débit","level"', '"1","T1",1234.5,-3', '"2","T2",12.25,4'),
    "pandas index": table(",time,Débit,level", "0,T1,1234.5,-3", "1,T2,12.25,4"),
    "numbered rows": table("No.,time,Débit,level", "1.0,T1,1234.5,-3", "2.0,T2,12.25,4"),
    "trailing separator": table("time,Débit,level", "T1,1234.5,-3,", "T2,12.25,4,"),
    "time last": table("level, Débit, Zeit", "-3, 1234.5, T1", "4, 12.25, T2"),
    "date and clock": table(
        "Date;Time;Débit;level", "14.03.2024;08:00;1234,5;-3", "14.03.2024;08:01;12,25;4"
    ),
    "units in cells": table("time,Débit,level", "T1,1234.5 l/s,-3%", "T2,12.25 l/s,4%"),
    "json lines": table('{"ts":"T1","Débit":1234.5,"level":-3}', '{"level":4,"Débit":12.25,"ts":"T2"}'),
    "json array": table(
        '[{"t":1710403200,',
        '"Débit":1234.5,"level":-3},',
        '{"t":1710403260,"Débit":12.25,"level":4,"x":NaN}]',
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_readings(load, form):
    assert readings(load(SAME[form])) == EXPECTED


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14T20:05:00Z", "2024-03-14T21:35:00+01:30", "2024-03-14 15:05:00 -0500", "2024/3/14 20:05",
        "14/03/2024 20:05:00", "3/14/2024 8:05 PM", "3/14/24 8:05:00 p.m.", "14.03.2024 20.05.00",
        "14-Mar-24 20:05", "March 14th, 2024 at 8:05pm", "14. März 2024 21:05 CET", "20240314T200500Z",
        "Thu, 14 Mar 2024 20:05:00 GMT", "Thu Mar 14 20:05:00 2024", "20240314200500", "2024年3月14日 20:05",
        "2024-03-14 20:05:00,000", "1710446700", "1710446700.0", "1710446700000", "1710446700000000000",
        "45365.83680556",
    ],
)  # fmt: skip
def test_spellings_of_a_time(load, spelling):
    assert readings(load(f"time;x\n{spelling};1")) == [("2024-03-14T20:05:00Z", {"x": 1})]


REFUSED = {
    "line 2: day and month are ambiguous.*--date-order dmy.*--date-order mdy": "time,x\n01/02/2024 08:00,1",
    "line 3: cannot read the time '02/13/2024'": "time,x\n13/02/2024,1\n02/13/2024,2",
    "line 2: '1,234' in 'x' is ambiguous.*--decimal": table("time;x", "T1;1,234"),
    "line 2: '1.234' in 'x' is ambiguous.*--decimal": table("time;x", "T1;1.234"),
    "'start', 'end' could each be the time; pass --time-column": table("start,end,x", "T1,T2,1"),
    "found no time among the columns 'a', 'b'": "a,b\n1.5,2\n0.5,3",
    "line 2: the time '0.5' is no date.*--start": "time,x\n0.5,2\n1.0,3",
    "line 2: cannot read the time '2024-03-41 08:00'": table("time,x", "2024-03-41 08:00,1", "T1,2", "T2,3"),
    "line 3: it has no time.*--skip-bad-rows": table("time,x", "T1,1", ",2", "T2,3"),
    "line 2: it has more cells": table("time,x", "T1,21,5", "T2,21,6"),
    "line 2: a quote is never closed": table("time,x", 'T1,"a', "T1,b", "T2,c", "T2,d"),
    "line 2: it is not JSON": table('{"ts":"T1","x":1}', '{"ts":"T2","x":'),
    "half of a surrogate pair": table('{"ts":"T1","x":"\\ud800"}'),
    "nests deeper": '{"a":' * 50_000 + "1" + "}" * 50_000,
    "line 1: it nests deeper than 32": table('{"ts":"T1","x":' + "[" * 32 + "]" * 32 + "}"),
    "it is empty": "\n",
    "no rows of data": "time,x\n",
    "a workbook": b"PK\x03\x04",
    "cut short": gzip.compress(PLAIN.encode())[:-10],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubtful_file_is_refused_with_its_cause(load, message):
    with pytest.raises(RecordingError, match=message):
        load(REFUSED[message])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("time,x\n01/02/2024,1", {"date_order": "dmy"}, ("2024-02-01T00:00:00Z", {"x": 1})),
        ("time,x\n01/02/2024,1", {"date_order": "mdy"}, ("2024-01-02T00:00:00Z", {"x": 1})),
        (table("time;x", "T1;1,234"), {"decimal": "comma"}, (FIRST, {"x": 1.234})),
        (table("time;x", "T1;1,234"), {"decimal": "point"}, (FIRST, {"x": 1234})),
        (table("a,b", "T1,T2"), {"time_column": "B"}, (SECOND, {"a": "2024-03-14 08:00:00"})),
        ("time,x\n60,1", {"start": FIRST}, (SECOND, {"x": 1})),
        ("time,x\n2024 074 08h,1", {"time_format": "%Y %j %Hh"}, (FIRST, {"x": 1})),
        (table("time,Ток", "T1,1").encode("cp1251"), {"encoding": "cp1251"}, (FIRST, {"Ток": 1})),
        (table("time,a", "time,b", "T1,1"), {"header_line": 1}, (FIRST, {"a": 1})),
        (table("time,x", "soon,2", "T1,1"), {"skip_bad_rows": True}, (FIRST, {"x": 1})),
        (table("time,p,value", "T1,flow,1"), {"signal_column": "p"}, (FIRST, {"flow": 1})),
    ],
)
def test_a_flag_settles_it(load, content, options, expected):
    assert readings(load(content, **options)) == [expected]


def test_a_late_row_settles_the_date_order_and_the_decimal_mark_of_all(load):
    recording = load("time;x\n" + "01/02/2024;1.234\n" * 2000 + "13/02/2024;0,5\n")
    assert readings(recording)[0] == ("2024-02-01T00:00:00Z", {"x": 1234})


def test_odd_cells_are_left_out_or_kept_as_text_and_noted(load):
    recording = load(table("time,x,y", "T1,I/O Timeout,", "T2,NaN,true", "T2,2882429806056571124,#N/A"))
    values = [row for _, row in readings(recording)]
    assert values == [{"x": "I/O Timeout"}, {"y": True}, {"x": 2882429806056571124}]
    assert any("'I/O Timeout', on line 2" in note for note in recording.notes)


def test_the_repeated_hour_of_autumn_follows_the_order_of_the_file(load):
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    recording = load("time,x\n" + "".join(f"2024-10-27 {at},1\n" for at in clocks), timezone="Europe/Berlin")
    first = datetime.fromisoformat("2024-10-26T23:30Z").timestamp()
    assert [row.time_us / 1e6 - first for row in recording.rows()] == [1800 * step for step in range(6)]


def test_a_historian_export_has_one_reading_to_a_row(load):
    recording = load(table("TagName,Timestamp,Value,Quality", "flow,T1,1.5,Good", "state,T1,idle,Bad"))
    rows = [(row.quality, row.readings) for row in recording.rows()]
    assert rows == [("GOOD", [("flow", 1.5)]), ("BAD", [("state", "idle")])]


def test_recorded_signal_updates_are_read_sample_by_sample(load):
    samples = '[{"value":1,"sourceTs":"T1"},{"value":[2],"sourceTs":"T2"}]'
    recording = load(table('{"body":{"signal":{"id":"flow"},"samples":' + samples + "}}"))
    assert readings(recording) == [(FIRST, {"flow": 1}), (SECOND, {"flow": [2]})]


def test_json_records_are_whole_across_the_chunks_of_a_long_file(load):
    padding = "x" * 5000
    recording = load("".join(f'{{"t":{1710403200 + n},"n":{n},"p":"{padding}"}}\n' for n in range(1000)))
    assert [row["n"] for _, row in readings(recording)] == list(range(1000))


def test_the_fingerprint_follows_the_content_and_how_it_is_read(load):
    assert load(PLAIN).fingerprint == load(PLAIN, skip_bad_rows=True).fingerprint
    others = [load(PLAIN), load(PLAIN.replace("4\n", "5\n")), load(PLAIN, timezone="+01:00")]
    assert len({recording.fingerprint for recording in others}) == 3


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    form=st.sampled_from([form for form in SAME.values() if isinstance(form, str)]),
    edits=st.lists(
        st.tuples(st.integers(0, 120), st.integers(0, 20), st.text('09,;.:-"\n{}e²٣ T#\0', max_size=4))
    ),
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(load, form, edits):
    for at, length, text in edits:
        form = form[:at] + text + form[at + length :]
    try:
        recording = load(form)
    except RecordingError:
        return
    assert len(readings(recording)) == recording.row_count
