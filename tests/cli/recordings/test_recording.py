"""Each way of saving the same recording gives the same readings, or a message that names the cause."""

import gzip
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace.cli.recordings.options import ReadOptions, RecordingError
from headrace.cli.recordings.recording import Recording
from headrace.sources.signal_updates import timestamp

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
    return [
        (timestamp(row.time_us), {signal: value for signal, value, _ in row.samples})
        for row in recording.rows()
    ]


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
    "line 3: it is not UTF-8 text.*--encoding": table("time,Débit", "T1,1", "T2,caf").encode() + b"\xe9\n",
    "line 2: it is not UTF-8 text": table("time,x", "T1,caf").encode("utf-8-sig") + b"\xe9\n",
    "line 3: it is not UTF-16 text": PLAIN.encode("utf-16")[:-1],
    "line 2: it is not .* text": table("time,x", "T1,").encode() + b"\x81\n",
    "line 2: .* in 'Date' and 'Time'": "Date,Time,x\n2024-03-14,1100,1\n2024-03-14,1200,2",
    "line 2: .* in 'Datum' and 'Klok'": "Datum,Klok,x\n2024-03-14,11:00 n.m.,1\n2024-03-14,11:05 n.m.,2",
    "line 3: it has no time in 'Time'": "Date,Time,x\n2024-03-14,11:00,1\n2024-03-14,,2\n2024-03-14,12:00,2",
    "names no zone for certain.*--timezone": table("Time (CST),x", "T1,1"),
    "'quality' holds no qualities.*--quality-column": table("time,tag,value,quality", "T1,a,1,1", "T2,a,1,0"),
    "'k' could name each row's signal": "time,k,x\n"
    + "".join(f"{1710403200 + n},{'ab'[n % 2]},1\n" for n in range(20)),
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


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("step_s", [600, 1800, 3600])
@pytest.mark.parametrize("tags", ["a", "ab"])
def test_the_repeated_hour_of_autumn_follows_the_order_of_the_file(load, order, step_s, tags):
    first = int(datetime.fromisoformat("2024-10-26T22:00Z").timestamp())
    pairs = [(at, tag) for at in range(first, first + 6 * 3600, step_s)[::order] for tag in tags]
    lines = (f"{datetime.fromtimestamp(at, ZoneInfo('Europe/Berlin')):%F %T},{tag},1\n" for at, tag in pairs)
    recording = load("time,tag,value\n" + "".join(lines), timezone="Europe/Berlin")
    assert [row.time_us / 1e6 for row in recording.rows()] == [at for at, _ in pairs]


def test_a_historian_export_has_one_reading_to_a_row(load):
    recording = load(table("TagName,Timestamp,Value,Quality", "flow,T1,1.5,Good", "state,T1,idle,Bad"))
    assert [row.samples for row in recording.rows()] == [[("flow", 1.5, "GOOD")], [("state", "idle", "BAD")]]


def long_file(header, row, pairs):
    return "\n".join(
        [header, *(row.format(t=f"2024-03-14T08:{n // 60:02}:{n % 60:02}Z", n=n, k=k) for n, k in pairs)]
    )


BY_TIME = [(n, k) for n in range(6) for k in "ab"]
BY_NAME = [(n, k) for k in "ab" for n in range(300)]
ON_CHANGE = [(2 * n + (k == "b"), k) for n, k in BY_TIME]
INFLUX = (
    "#group,false,false,true,false,false,true,true\n,result,table,_start,_time,_value,_field,_measurement"
)
SHAPES = {
    "by time": (long_file("wann,was,zahl", "{t},{k},{n}", BY_TIME), "a b"),
    "by name": (long_file("was,zahl,wann", "{k},{n},{t}", BY_NAME), "a b"),
    "newest first": (long_file("was,zahl,wann", "{k},{n},{t}", BY_NAME[::-1]), "a b"),
    "unaligned": (long_file("was,zahl,wann", "{k},{n},{t}", ON_CHANGE[::2] + ON_CHANGE[1::2]), "a b"),
    "on change": (long_file("entity_id,state,last_changed", "s.{k},{n},{t}", ON_CHANGE), "s.a s.b"),
    "one entity": (long_file("entity_id,state,last_changed", "s.{k},{n},{t}", [(1, "a")]), "s.a"),
    "units": (long_file("time,what,x,unit", "{t},{k},{n},V", BY_TIME), "a b"),
    "numbered": (long_file("time,probe_id,x", "{t},{k},{n}", [(n, ord(k)) for n, k in BY_TIME]), "97 98"),
    "two values": (long_file("time,room,x,y", "{t},{k},{n},1", BY_TIME), "a.x a.y b.x b.y"),
    "two names": (long_file("time,site,tag,value", "{t},{k},f,{n}", BY_TIME), "a.f b.f"),
    "json": (long_file("", '{{"ts":"{t}","what":"{k}","x":{n}}}', BY_TIME), "a b"),
    "influx": (
        long_file(INFLUX + ",room", ",,0,2024-01-01T00:00:00Z,{t},{n},{k[0]},air,{k[1]}",
                  [(n, (field, room)) for field in "th" for n, room in BY_NAME]),
        "h.a h.b t.a t.b",
    ),
    "a state": (long_file("time,x,mode", "{t},{n},{k}", ON_CHANGE), "mode x"),
    "a state, and a repeated time": (
        long_file("time,x,mode", "{t},{n},{k}", [(n - (n > 29), "ab"[n // 30]) for n in range(60)]), "mode x"
    ),
    "faster than its clock": (
        long_file("time,x,mode", "{t},{n},{k}", [(n // 10, "ab"[n // 3 % 2]) for n in range(200)]), "mode x"
    ),
}  # fmt: skip


@pytest.mark.parametrize("shape", SHAPES)
def test_the_shape_shows_whether_a_column_names_the_series(load, shape):
    content, signals = SHAPES[shape]
    assert sorted(load(content).signals) == signals.split()


@pytest.mark.parametrize(
    "content",
    [
        '"#","Date Time, GMT-04:00",x\n1,03/14/24 04:00:00 AM,1', "Time (UTC+5:30),x\n2024-03-14 13:30,1",
        "Zeit [MEZ];x\n14.03.2024 09:00;1", "Date,Time (America/New_York),x\n2024-03-14,04:00,1",
        "time_utc,x\n2024-03-14 08:00,1", "Time zone: UTC+01:00\ntime,x\n2024-03-14 09:00,1",
        "time,x\nPST,V\n2024-03-14 00:00,1\n2024-03-14 00:01,1", "time (+0200),x\n2024-03-14 10:00,1",
        "time,tz,x\n2024-03-14 10:00,+02:00,1", "Time (CST),x\n2024-03-14T08:00:00Z,1",
        "Date,Time,x\n2024-03-14 00:00:00,08:00,1", "Date/Time,x\n2024-03-14 08:00,1",
        "Date,Time,x\n45365,08:00,1", "PUMP WEST,\nTEST TIME,x\n2024-03-14 08:00,1",
    ],
)  # fmt: skip
def test_the_header_and_other_columns_complete_a_time(load, content):
    assert readings(load(content))[0] == (FIRST, {"x": 1})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (("time,tag,value,quality", "T1,a,1,192", "T2,a,2,0", "T2,a,3,64"), "1 GOOD, 2 BAD, 3 UNCERTAIN"),
        (("time,tag,value,quality", "T1,a,1,0", "T2,a,2,0x80050000"), "1 GOOD, 2 BAD"),
        (("time,tag,value,status", "T1,a,1,Good", "T2,a,,Bad_NotConnected"), "1 GOOD, None BAD"),
        (("time,a,quality", "T1,1,OK", "T2,2,Stale", "T2,3,"), "1 GOOD, 2 STALE, 3 GOOD"),
        (("time,a,a_quality,b", "T1,1,0,2", "T2,3,192,4"), "1 BAD, 2 GOOD, 3 GOOD, 4 GOOD"),
        (("time,a,quality", "T1,1,192", "T2,2,0", "Total,3,192192"), "1 GOOD, 2 BAD"),
        (("time,a,quality", "T1,1,192", "T2,2,192", "T2,3,25"), "1 GOOD, 2 GOOD, 3 BAD"),
        (("time,quality", "T1,87", "T2,0"), "87 GOOD, 0 GOOD"),
        (("time,a", "T1,1.5", "T2,I/O Timeout", "T2,Bad"), "1.5 GOOD, I/O Timeout BAD, Bad BAD"),
        (("time,a", "T1,FAULT", "T2,unavailable"), "FAULT GOOD, unavailable BAD"),
        (('{"ts":"T1","a":1}', '{"ts":"T2","a":"ERR"}'), "1 GOOD, ERR BAD"),
    ],
)
def test_qualities(load, content, expected):
    samples = [sample for row in load(table(*content)).rows() for sample in row.samples]
    assert ", ".join(f"{value} {quality}" for _, value, quality in samples) == expected


def test_windows_1252_is_read_however_late_it_shows(load):
    content = "time,x\n" + f"1710403200,{'a' * 1000}\n" * 300 + "1710403260,Störung\n"
    assert readings(load(content.encode("cp1252")))[-1] == (SECOND, {"x": "Störung"})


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
