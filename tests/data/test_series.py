import logging
import random
from datetime import datetime, timedelta

import numpy as np
import pytest
import torch

from rnnlab.data.forecasting import ForecastingData
from rnnlab.registry import ConfigError

TIMES = [datetime(2024, 1, 25) + timedelta(hours=12 * n) for n in range(20)]
LOAD = [1200.5 + 7.25 * n for n in range(20)]
TEMP = [n % 7 - 2.5 for n in range(20)]


def table(spell="%Y-%m-%d %H:%M:%S", head="date,load,temp", row="{t},{a},{b}", order=range(20)):
    rows = [row.format(t=TIMES[n].strftime(spell), a=LOAD[n], b=TEMP[n], n=n) for n in order]
    return "".join(f"{line}\n" for line in [head, *rows] if line)


@pytest.fixture
def write(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rnnlab")

    def call(text, name="series.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return call


@pytest.fixture
def panel(write):
    return lambda text, **options: ForecastingData(**options).read_panel(write(text))


def following(panel, count=1):
    return [" ".join(cells) for cells in panel.time_cells(panel.length + np.arange(count))]


SAME = {
    "clean": table(),
    "ISO with T": table("%Y-%m-%dT%H:%M"),
    "day first": table("%d/%m/%Y %H:%M"),
    "month first": table("%m/%d/%Y %I:%M %p"),
    "points": table("%d.%m.%y %H:%M"),
    "month's name": table("%d %b %Y %H:%M"),
    "long date": table('"%B %d, %Y %H:%M"'),
    "weekday": table('"%A, %B %d, %Y %H:%M"'),
    "short weekday": table("%a %d %b %Y %H:%M"),
    "short year first": table("%y/%m/%d %H:%M"),
    "compact date, unfamiliar name": table("%Y%m%d,%H:%M", "Tag,Uhr,load,temp"),
    "midnight left out": table().replace(" 00:00:00", ""),
    "date and time apart": table("%d/%m/%Y,%H:%M", "Date,Time,load,temp"),
    "time with points": table("%d/%m/%Y,%H.%M.%S", "Date,Time,load,temp"),
    "date and hour": table("%Y-%m-%d,%H", "date,hour,load,temp"),
    "date in parts": table("%Y,%m,%d,%H", "No,year,month,day,hour,load,temp", "{n},{t},{a},{b}"),
    "decimal commas": table().replace(",", ";").replace(".", ","),
    "quoted decimal commas": table(row='{t},"{a}","{b}"').replace(".", ","),
    "thousands": table(row='{t},"{a:,}",{b}'),
    "thousands with points": table(row="{t};{a:,};{b}", head="date;load;temp").translate(
        str.maketrans(",.", ".,")
    ),
    "exponents": table(row="{t},{a:e},{b:e}"),
    "newest first": table(order=range(19, -1, -1)),
    "shuffled": table(order=random.Random(0).sample(range(20), 20)),
    "no header": table(head=""),
    "unfamiliar header": table(head="Zeit,Last,Wärme"),
    "title": "Plant 7,,\n,,\n" + table(),
    "text columns": table(head="site,date,load,note,temp", row="north,{t},{a},note {n},{b}"),
    "row numbers": table(head=",date,load,temp", row="{n},{t},{a},{b}"),
    "date last": table(head="load,temp,date", row="{a},{b},{t}"),
    "JSON Lines": table(head="", row='{{"date": "{t}", "load": {a}, "temp": {b}}}'),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_gives_the_same_series(panel, form):
    found = panel(SAME[form])
    assert [series.values.tolist() for series in found.series] == [LOAD, TEMP]
    assert following(found, 2) == ["2024-02-04 00:00:00", "2024-02-04 12:00:00"]


def test_a_column_with_few_values_is_found_in_a_long_table(panel):
    rows = (f"{n},{n / 2},{'4.5' if n == 1499 else 'NA'}\n" for n in range(3000))
    _, rare = panel("step,load,rare\n" + "".join(rows)).series
    assert np.flatnonzero(rare.values == 4.5).tolist() == [1499]


def test_a_faulty_date_below_repeated_ones_is_found_on_its_line(panel):
    days = [f"2024-01-{day}" for day in range(13, 23)]
    rows = [f"{name},{day},1.5\n" for name in "ab" for day in days]
    with pytest.raises(ConfigError, match=r"series\.csv:22: '2024-01-32' is not a date"):
        panel("id,date,v\n" + "".join(rows) + "b,2024-01-32,1.5\n")


def test_sorting_and_leaving_out_are_reported(panel, caplog):
    panel(SAME["newest first"])
    panel(SAME["text columns"])
    assert "were sorted" in caplog.text
    assert "not forecast (data.columns): 'site', 'note'" in caplog.text


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ("1960-10|1960-11|1960-12", "1961-01|1961-02"),
        ("Oct 1960|Nov 1960|Dec 1960", "1961-01|1961-02"),
        ("196011|196012|196101", "1961-02|1961-03"),
        ("2023Q2|2023Q3|2023Q4", "2024-01|2024-04"),
        ("2023-11-15|2023-12-15|2024-01-15", "2024-02-15|2024-03-15"),
        ("2023-11-30|2023-12-31|2024-01-31", "2024-02-29|2024-03-31"),
        ("20240130|20240131|20240201", "2024-02-02|2024-02-03"),
        ("2024-01-05|2024-01-08|2024-01-09|2024-01-10|2024-01-11", "2024-01-12|2024-01-15"),
        ("2024-01-01|2024-01-08|2024-01-15", "2024-01-22|2024-01-29"),
        ("1998|1999|2000", "2001|2002"),
        ("0.1|0.2|0.3", "0.4|0.5"),
        (
            "2024-03-31T00:00+01:00|2024-03-31T01:00+01:00|2024-03-31T03:00+02:00",
            "2024-03-31 04:00:00+02:00|2024-03-31 05:00:00+02:00",
        ),
        ("2024-01-01T00:00Z|2024-01-02T00:00Z", "2024-01-03 00:00:00Z|2024-01-04 00:00:00Z"),
        ("Q3 2023|Q4 2023", "2024-01|2024-04"),
        ("13.01.24|14.01.24|15.01.24", "2024-01-16|2024-01-17"),
    ],
)
def test_the_calendar_goes_on_and_has_no_false_gaps(panel, times, expected):
    times = times.split("|")
    found = panel("date,v\n" + "".join(f"{time},{n}\n" for n, time in enumerate(times)))
    assert found.series[0].values.tolist() == list(range(len(times)))
    assert following(found, 2) == expected.split("|")


@pytest.mark.parametrize(("last", "step"), [(2020, 1), (1_700_000_000, 3600)])
def test_years_and_unix_times_need_no_name(panel, last, step):
    found = panel("".join(f"{last - step * n},{n}.5\n" for n in range(3)))
    assert [series.values.tolist() for series in found.series] == [[2.5, 1.5, 0.5]]
    assert following(found) == [str(last + step)]


def test_columns_may_be_named_by_numbers_that_they_hold(panel):
    found = panel("date,0,1\n2024-01-01,0,5\n2024-01-02,3,1\n")
    assert [(s.column, s.values.tolist()) for s in found.series] == [("0", [0, 3]), ("1", [5, 1])]


def test_one_column_with_decimal_commas(panel):
    with pytest.raises(ConfigError, match=r"decimal commas, set data\.separator=tab"):
        panel("Wert\n1,5\n2,25\n")
    assert panel("Wert\n1,5\n2,25\n", separator="tab").series[0].values.tolist() == [1.5, 2.25]


def test_without_dates_the_rows_are_the_steps(panel, caplog):
    for head in ("load,temp", ""):
        found = panel(table(head=head, row="{a},{b}"))
        assert [series.values.tolist() for series in found.series] == [LOAD, TEMP]
        assert found.time_names == [] and "the first row is oldest" in caplog.text


def test_missing_values_and_missing_rows_are_gaps(panel, caplog):
    cells = {1: "1", 2: "NA", 3: "", 5: "5", 6: "-999.0", 7: "n/a", 8: "8"}
    text = "date,v\n" + "".join(f"2024-01-0{day},{cell}\n" for day, cell in cells.items())
    [series] = panel(text, missing_values=[-999]).series
    np.testing.assert_array_equal(series.values, [1, *[np.nan] * 3, 5, np.nan, np.nan, 8])
    assert "counts: 5 (steps with no row: 1)" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message", "key", "values"),
    [
        (
            "01/02/2024,1|01/03/2024,2|01/01/2024,3",
            ":2: '01/02/2024' is ambiguous.*data.date_format=%m/%d/%Y",
            {"date_format": "%m/%d/%Y"},
            [3, 1, 2],
        ),
        (
            '1,"1,234"|2,999',
            ":2: '1,234' is ambiguous.*data.decimal",
            {"decimal": "point"},
            [1234, 999],
        ),
        (
            "1;1.234|2;999",
            ":2: '1.234' is ambiguous.*data.decimal",
            {"decimal": "comma"},
            [1234, 999],
        ),
        (
            "1,5|2,#REF!|3,7",
            ":3: '#REF!'.*data.missing_values",
            {"missing_values": ["#REF!"]},
            [5, -1, 7],
        ),
        (
            "0,1|10,2|20,3|25,4",
            ":5: .*not evenly.*data.fill_gaps=false",
            {"fill_gaps": False},
            [1, 2, 3, 4],
        ),
        (
            "1,1|2,2|3,3|9999,4",
            ":5: .*not evenly.*data.fill_gaps=false",
            {"fill_gaps": False},
            [1, 2, 3, 4],
        ),
        (
            "1,7|2,8|2,9",
            r":4: .*same time as line 3.*time_column=\[\]",
            {"time_column": [], "columns": "v"},
            [7, 8, 9],
        ),
        (
            "Nov-68,1|Dec-68,2|Jan-69,3",
            r":3: the century.*time_column=\[\]",
            {"time_column": []},
            [1, 2, 3],
        ),
        ("2024-01-01,1|2024-01-02,2|Total,3", ":4: 'Total' is not a date", None, None),
        ("2024-01-01,1|,2|2024-01-03,3", ":3: this row has no time", None, None),
        ("1,1|2,inf|3,3", ":3: 'inf'", None, None),
        ("1;1,5|2;2.5", ":3: '2.5'.*decimal comma", None, None),
    ],
)
def test_a_doubt_names_its_line_and_the_key_that_settles_it(panel, rows, message, key, values):
    text = f"date{';' if ';' in rows else ','}v\n" + rows.replace("|", "\n")
    with pytest.raises(ConfigError, match=message):
        panel(text)
    if key:
        assert np.nan_to_num(panel(text, **key).series[0].values, nan=-1).tolist() == values


def test_the_training_file_settles_the_doubts_of_a_later_one(write):
    data = ForecastingData()
    data.read_panel(write("date;v\n12/31/2023;1,5\n01/01/2024;2\n"))
    later = data.read_panel(write("v;date\n1.234;02/01/2024\n2;02/02/2024\n"))
    assert later.series[0].values.tolist() == [1234, 2] and following(later) == ["2024-02-03"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_decimal_mark_does_not_carry_over_to_another_separator(write, order):
    data = ForecastingData()
    for text in ["step,v\n1,12.345\n2,6.789\n", "step;v\n1;12,345\n2;6,789\n"][::order]:
        assert data.read_panel(write(text)).series[0].values.tolist() == [12.345, 6.789]


def test_dates_in_an_unknown_spelling_do_not_pass_for_notes(panel):
    text = "Woche,v\n2024-W03 1,3\n2024-W02 1,2\n2024-W01 1,1\n"
    with pytest.raises(ConfigError, match=r"data\.date_format"):
        panel(text)
    assert panel(text, date_format="%G-W%V %u").series[0].values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        ("01-01|01-02|01-03", "02-09", "02-10"),
        ("01-01|02-01|03-01", "04-01", "05-01"),
        ("01-04|01-05|01-08|01-09", "02-08|02-09", "02-12"),
        ("01-01|01-02|01-03", "02-01|02-08", "02-15"),
    ],
)
def test_a_few_rows_go_on_at_the_spacing_of_training(write, caplog, trained, later, expected):
    data = ForecastingData()
    for days in (trained, later):
        found = data.read_panel(write("".join(f"2024-{day},1\n" for day in days.split("|"))))
    assert following(found) == [f"2024-{expected}"]
    assert ("spaced otherwise" in caplog.text) == (expected == "02-15")


def test_positions_in_a_table_of_another_shape_stand_for_the_trained_columns(write):
    data = fitted(write(table(head="")), horizon=2)
    data.columns = [2, 3]
    found = data.windows(data.read_panel(write(table(head="", row="{t},x,{a},{b}"))))
    assert found.scalers == data.parts["train"].windows.scalers


def test_the_default_lookback_leaves_room_for_a_long_horizon(write):
    assert fitted(write(column(range(150))), horizon=48).lookback == 3


def fitted(path, **options):
    data = ForecastingData(train=path, **options)
    data.read(["train", "val", "test"])
    return data


def windows(data, split):
    part = data.parts[split]
    return part.windows.batch(part.origins)


def column(values):
    return "step,v\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))


def test_splits_follow_each_other_and_are_scaled_by_the_training_rows(write):
    data = fitted(write(column(range(100, 200))), horizon=3, lookback=5)
    mean, deviation = np.mean(range(100, 170)), np.std(range(100, 170))
    for split, first, end in [("train", 105, 170), ("val", 170, 180), ("test", 180, 200)]:
        batch = windows(data, split)
        whole = torch.cat([batch.past[..., 0].T, batch.future], 1) * deviation + mean
        expected = np.arange(first, end - 2)[:, None] + np.arange(-5, 3)
        np.testing.assert_allclose(whole, expected, rtol=1e-6)


def test_no_later_value_reaches_a_past_or_a_scaler(write):
    generator = np.random.default_rng(0)
    values = np.where(generator.random(100) < 0.4, np.nan, generator.normal(size=100))
    values[:9] = values[66:75] = np.nan
    before = fitted(write(column(values)), horizon=4, lookback=12)
    for change in (70, 76, 90):
        changed = np.where(np.arange(100) < change, values, values + 50)
        after = fitted(write(column(changed)), horizon=4, lookback=12)
        assert after.state_dict() == before.state_dict()
        for split, part in before.parts.items():
            early = part.origins <= change
            old, new = windows(before, split), windows(after, split)
            assert torch.equal(old.past[:, early], new.past[:, early])
            places = part.origins[:, None] + np.arange(4)
            np.testing.assert_array_equal(old.known, ~np.isnan(values[places]))


@pytest.mark.parametrize(
    ("names", "options"), [(("b", "a"), {}), (("2", "1"), {"series_column": "shop"})]
)
def test_a_long_table_gives_what_the_wide_one_does(write, names, options):
    rows = f"{{t}},{names[0]},{{b}}\n{{t}},{names[1]},{{a}}"
    long = fitted(write(table(head="date,shop,sales", row=rows)), horizon=2, **options)
    wide = fitted(write(table()), horizon=2)
    for split in wide.parts:
        torch.testing.assert_close(windows(long, split), windows(wide, split), rtol=0, atol=0)


def test_a_series_that_training_lacks_is_scaled_by_its_column(write):
    rows = [f"{n},old,{n % 5}\n" for n in range(100)] + [f"{n},new,900\n" for n in range(85, 100)]
    data = fitted(write("step,id,v\n" + "".join(rows)), horizon=2)
    scaled = data.parts["test"].windows
    assert [series.group for series in scaled.series] == [("new",), ("old",)]
    assert scaled.scalers == [pytest.approx((2, 2**0.5))] * 2


def test_a_test_file_that_overlaps_training_is_pointed_out(write, caplog):
    path = write(table())
    fitted(path, test=path, horizon=2)
    assert "no later than the training rows" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 10}, "too few.*Lower data.horizon"),
        ({"horizon": 0}, "data.horizon"),
        ({"lookback": 10**9}, "data.lookback"),
        ({"columns": ["lod"]}, "data.columns: .*Did you mean 'load'"),
        ({"columns": ["date"]}, "is not a finite number"),
        ({"first_steps": 3}, "its 3 step.* too few"),
        ({"val_fraction": 0.9}, "data.val_fraction"),
    ],
)
def test_bad_options(write, options, message):
    with pytest.raises(ConfigError, match=message):
        fitted(write(table()), **options)
