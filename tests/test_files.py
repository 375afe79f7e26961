import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fabricant
from fabricant import InputError, simulate
from fabricant.base import units
from fabricant.formats.size_cdf import read_size_cdf

FABRIC = "a,b,gbps,latency_us\nh1,sw,8,0.5\nh2,sw,8,0.5\nh3,sw,4,\n"
FLOWS = "src,dst,bytes,start_s\nh1,h2,1500000000,0\nh1,h3,500000000,0.5\n"
FINISH_S = [2 + 1e-6, 1.5 + 0.5e-6]


def finishes(write, fabric=FABRIC, flows=FLOWS):
    return simulate(write("fabric.csv", fabric), write("flows.csv", flows)).run.finish_s.tolist()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.replace("h1", "hôte").encode("cp1252"),
        lambda text: text.replace("h1", "抄粗惩鬼"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "My cluster,,,\n\n" + text + ",,,\n\n# the end\n",
        lambda text: text.upper().replace(",", " , "),
        lambda text: (
            text.replace("1500000000", '"1,500,000,000"').replace(",500000000", ",500MB").replace(",8,", ",8G,")
        ),
    ],
)
def test_plain_files_give_textbook_times_however_they_are_saved(write, saved):
    assert finishes(write, saved(FABRIC), saved(FLOWS)) == pytest.approx(FINISH_S, rel=1e-12)


def test_flows_can_wait_for_others(write):
    flows = "id,src,dst,bytes,after\nc,h2,h1,1e9,a b\na,h1,h2,1e9,\nb,h3,h1,1e9,\n"
    assert finishes(write, flows=flows) == pytest.approx([3, 1, 2], abs=1e-5)


def test_start_times_can_be_dates(write):
    result = simulate(write("fabric.csv", FABRIC), write("flows.csv", "src,dst,bytes,start_s\nh1,h2,1000,1.8e9\n"))
    assert result.fct_s["max"] == pytest.approx(2e-6, rel=1e-9)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"fabric": FABRIC.replace("h3,sw,4", "h3,sw,fast")}, "line 4: gbps is 'fast'"),
        ({"fabric": FABRIC.replace("h3,sw,4", "h3,sw,0")}, "line 4.*above zero"),
        ({"fabric": FABRIC.replace("h3,sw", "h3,SW")}, "both 'SW' and 'sw'"),
        ({"fabric": FABRIC.replace("h3,sw,4,", "h3,other,4,\nh4,other,4,")}, "h3 is cut off from h1"),
        ({"fabric": FABRIC.replace("latency_us", "latency_ns")}, "'latency_ns' is not read"),
        ({"fabric": FABRIC.replace("gbps", "GB/s")}, "gigabytes"),
        ({"fabric": FABRIC.replace("latency_us", "delay_us")}, "'delay_us' is not read"),
        ({"fabric": FABRIC.replace("h3", "#h3")}, "line 4.*data or a remark"),
        ({"flows": FLOWS.replace("start_s", "time")}, "'time' is not read"),
        ({"fabric": "h1,sw,8\n"}, "no header line"),
        ({"flows": FLOWS.replace("h3", "h9")}, "line 3: dst is 'h9', which is no endpoint"),
        ({"flows": FLOWS.replace("500000000,0.5", '"500,000",0.5')}, "line 3.*decimals or thousands"),
        ({"flows": FLOWS.replace("0.5", "0,5")}, "line 3.*beyond the header"),
        ({"flows": FLOWS.replace("0.5", "nan")}, "line 3: start_s"),
        ({"flows": FLOWS.replace(",500000000", ",-5")}, "line 3: bytes"),
        ({"flows": "src,dst,bytes\n"}, "no rows"),
        (
            {"flows": "id,src,dst,bytes,after\na,h1,h2,1,b\nb,h1,h2,1,a\n"},
            r"cycle: 'a' \(line 2\) waits for 'b' \(line 3\)",
        ),
        ({"flows": "id,src,dst,bytes,after\na,h1,h2,1,z\n"}, "line 2: after is 'z'"),
    ],
)
def test_bad_files_name_the_line_and_cause(write, files, message):
    with pytest.raises(InputError, match=message):
        finishes(write, **files)


def test_flows_are_written_in_order_and_names_stay_text(write, command, tmp_path):
    files = [write(name, text.replace("h1", "=1+1")) for name, text in (("fabric.csv", FABRIC), ("flows.csv", FLOWS))]
    command("simulate", *files, "--flows", tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv")
    assert written["finish_s"].to_list() == pytest.approx(FINISH_S)
    assert written.row(1)[:4] == ("'=1+1", "h3", 5e8, 0.5)
    assert "also an input" in command("simulate", *files, "--flows", files[1], fails=True)


@pytest.mark.parametrize(
    "text", ["family: fat-tree\ngpus: 512\noversubscription: 3:1\n", "fat-tree: {gpus: 512, oversubscription: 3}"]
)
def test_yaml_holds_the_same_keys_as_a_spec(write, text):
    expected = fabricant.load_fabric("fat-tree:gpus=512,oversubscription=3")
    assert fabricant.load_fabric(write("fabric.yaml", text)).link_ends.tolist() == expected.link_ends.tolist()


def test_a_yaml_workload_finds_files_beside_it(write):
    write("sizes.txt", "1000 0\n1000 100\n")
    assert (
        simulate(
            "flat:gpus=4,server=host", write("load.yaml", "workload: poisson\nload: 50%\ncdf: sizes.txt\n")
        ).fabric_bytes
        == 1e6
    )


@pytest.mark.parametrize(
    ("name", "mean_bytes"),
    [("WebSearch_distribution", 1711250), ("GoogleRPC2008", 2891.6), ("abm_websearch", 1711222.5)],
)
def test_sample_size_distributions(shared, name, mean_bytes):
    assert read_size_cdf(shared / "samples" / "flow_cdf" / f"{name}.txt").mean_bytes == pytest.approx(
        mean_bytes, abs=0.1
    )


def test_units():
    assert {units.parse_rate(text) for text in ("400G", "400Gbps", "400 Gb/s", "50GB/s", "0.4T", "400gbps")} == {50e9}
    assert [units.parse_bytes(text) for text in ("2MB", "2MiB", "2 mb", "2e6")] == [2e6, 2**21, 2e6, 2e6]
    assert units.parse_ratio("3:2") == 1.5
    for parse, text in (
        (units.parse_bytes, "1G"),
        (units.parse_bytes, "1Gb"),
        (units.parse_rate, "400"),
        (units.parse_bytes, "1e999"),
    ):
        with pytest.raises(InputError):
            parse(text)


@given(st.floats(1e-9, 999))
def test_printed_times_read_back(seconds):
    assert units.parse_seconds(units.format_seconds(seconds)) == pytest.approx(seconds, rel=1e-3)


@pytest.mark.parametrize("line", ["gpus: 2020-13-45", "gpus: !!int x", "gpus: true", "gpus: 8\nGPUS: 16", "gpus: [8"])
def test_bad_yaml_is_refused(write, line):
    with pytest.raises(InputError, match=r"fabric\.yaml"):
        fabricant.load_fabric(write("fabric.yaml", f"family: flat\n{line}\n"))
