import csv
import io

import numpy as np
import polars as pl
import pytest

from fleettrust.errors import InvalidInput
from fleettrust.scoring.policy import Policy
from fleettrust.tables.dids import read_dids
from fleettrust.tables.export import csv_stream, inert
from fleettrust.tables.priors import read_prior
from fleettrust.tables.samples import read_samples
from fleettrust.tables.source import Upload

A, B = "did:key:z6MkA", "did:web:example.org:b"


def upload(text):
    return Upload("f.csv", text.encode())


def test_samples_keep_their_rows_and_leave_out_the_unlabelled():
    samples = read_samples(upload("device,profile,cpu,Trust\na,pump,0.1,90\nb,pump,0.2,\n\nc,,,35%\n"))
    assert (samples.labels.tolist(), samples.rows, samples.unlabelled) == ([90, 35], [2, 5], 1)
    assert (samples.devices, samples.profiles) == (["a", "c"], ["pump", None])
    np.testing.assert_array_equal(samples.features[:, 0], [0.1, np.nan])


def test_samples_from_a_stream_and_a_per_cent_cell(workbook):
    content = io.BytesIO(workbook(Data=[["cpu", "trust"], [0.1, (0.85, "0%")]]))
    samples = read_samples(Upload("labels.xlsx", content))
    assert (samples.labels.tolist(), samples.profiles) == ([85], [None])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu,label\n0.1,90\n", "no column named trust"),
        ("cpu,trust\n0.1,101\n", "row 2, column 'trust'"),
        ("cpu,trust\n0.1,\n", "no row with a trust label"),
        ("cpu,trust\n0.1,0.9\n0.9,0.2\n", "Multiply them by 100"),
    ],
)
def test_bad_samples(text, message):
    with pytest.raises(InvalidInput, match=message):
        read_samples(upload(text))


def test_a_history_trains_the_base():
    rows = "".join(f"{n / 100},{90 if n < 50 else 20}\n" for n in range(100))
    model = read_prior(upload("cpu,trust\n" + rows)).train(Policy())
    assert [model.score(cpu=0.1).score, model.score(cpu=0.9).score] == pytest.approx([90, 20], abs=2)


def test_states_with_and_without_trust():
    plain = read_prior(upload("Reputation State,Risk State\n3,2\n4,1\n")).train(Policy())
    harsh = read_prior(upload("Reputation State,Risk State,Trust Score\n3,2,40\n4,1,50\n")).train(Policy())
    assert harsh.score(cpu=0.5).score < 55 < 70 < plain.score(cpu=0.5).score


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("risk\n1\n", "no column named reputation"),
        ("risk,reputation,cpu\n1,2,0.1\n", "no column named trust"),
        ("risk,reputation\n1,2\n\n3,\n", "row 4, column 'reputation': not a state"),
    ],
)
def test_bad_priors(text, message):
    with pytest.raises(InvalidInput, match=message):
        read_prior(upload(text)).train(Policy())


def test_a_plain_list_of_dids(workbook):
    text = upload(f'# batch 7\r\n{A}\r\n\r\n "{B}" \r\n{A}')
    for source in (text, Upload("f.xlsx", workbook(List=[[A], [B]]))):
        assert [(device.did, device.profile) for device in read_dids(source)] == [(A, None), (B, None)]


def test_a_table_of_dids():
    devices = read_dids(upload(f"Delivery\nName;DID;Profile\n007;{A};pump\n;{B};\n"))
    assert [(d.did, d.profile, d.name) for d in devices] == [(A, "pump", "007"), (B, None, None)]
    assert devices[1].place == "f.csv, row 4"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{A}\nz6MkB\n", "row 2: 'z6MkB' is not a DID"),
        (f"{A},pump\n", "column headed did"),
        (f"did,profile\n{A},pump\n{A},fan\n", "row 3: the same DID.*row 2"),
        ("did,name\n,pump\n", "row 2: did is empty"),
        ("", "no rows"),
    ],
)
def test_bad_lists_of_dids(text, message):
    with pytest.raises(InvalidInput, match=message):
        read_dids(upload(text))


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@A1", "'@A1"),
        (" \uff1d1", "' \uff1d1"),
        ("a\t=1", "a\t'=1"),
        ("a;=1", "a;'=1"),
        ('pump-1, "north"\nside', 'pump-1, "north"\nside'),
    ],
)
def test_formulas_stay_text(text, safe):
    written = b"".join(csv_stream([text, "n", "none"], [[text, -1.5, None]])).decode()
    assert list(csv.reader(io.StringIO(written))) == [[safe, "n", "none"], [safe, "-1.5", ""]]
    assert inert(pl.Series([text])).item() == safe


def test_csv_is_written_as_the_rows_come():
    rows = iter([[number] for number in range(5000)])
    assert next(csv_stream(["n"], rows)).startswith(b"n\r\n0\r\n")
    assert next(rows, None) is not None
