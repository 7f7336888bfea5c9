import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
import soundfile
import torch

from dddmvc import InputError, save
from dddmvc.audio.decode import load
from dddmvc.cli import COMMANDS
from dddmvc.cli.options import setting
from dddmvc.conversion.pairs import read_pairs
from tests.helpers import REFERENCE, ROOT, SOURCE, dddmvc, hum


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )


@pytest.fixture
def here(tmp_path, monkeypatch, trained):
    """A working folder with two clips and the tiny model."""
    monkeypatch.chdir(tmp_path)
    save("a.wav", hum(0.5))
    save("voice.wav", hum(1, 220))
    shutil.copytree(trained / "model", "tiny")
    return tmp_path


def convert(*arguments):
    dddmvc("convert", "--model", "tiny", *arguments)


def test_infer_is_quiet_offline_and_imports_no_training_library(converter, tmp_path):
    expected, output = converter.convert(SOURCE, REFERENCE, rate=converter.output_rate), tmp_path / "out.wav"
    files = ["--source", SOURCE, "--reference", REFERENCE, "--output", output, "--device", "cpu"]
    result = python("-X", "importtime", "infer.py", *files, HF_HUB_OFFLINE="1")
    imports = [
        line.rpartition("|")[2].strip()
        for line in result.stderr.splitlines()
        if line.startswith("import time")
    ]
    assert [line for line in result.stderr.splitlines() if not line.startswith("import time")] == [
        f"Wrote {output}"
    ]
    assert not {"lightning", "wandb"} & set(imports)
    torch.testing.assert_close(
        torch.from_numpy(soundfile.read(output, dtype="float32")[0]),
        torch.from_numpy(expected),
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize(
    "command", [*(["dddmvc", name] for name in COMMANDS), ["linear_baselines", "convert"]]
)
def test_help_does_not_wait_for_pytorch(command):
    result = python("-X", "importtime", "-m", *command, "--help")
    assert result.stdout.startswith("usage:")
    assert "torch" not in result.stderr


def test_a_wheel_converts_and_finds_its_configs(converter, tmp_path):
    assert converter.encoder.width > 0  # Now it is downloaded.
    assert python("-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}").returncode == 0
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    installed = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path / "site")}
    assert (
        str(tmp_path)
        in python("-c", "from dddmvc.common.bundled import *; print(bundled('configs'))", **installed).stdout
    )
    python(
        "-m",
        "dddmvc",
        "convert",
        "--source",
        SOURCE,
        "--reference",
        REFERENCE,
        "--output=out.wav",
        **installed,
    )
    assert len(load(tmp_path / "out.wav")) == len(load(SOURCE))
    assert (tmp_path / "site" / "dddmvc" / "web" / "static" / "index.html").is_file()
    train = ["train", "fit", "--config=configs/paper.yaml", "--config=l40", "--data.root=.", "--print_config"]
    assert "bf16-mixed" in python("-m", "dddmvc", *train, **installed).stdout
    assert sum(file.stat().st_size for file in (tmp_path / "site").rglob("*.safetensors")) < 80e6


def test_a_folder_converts_past_its_failures_without_collisions(here):
    for name, seconds in {"in/x.wav": 0.3, "in/X.mp3": 0.4, "in/sub/y z.flac": 0.5}.items():
        save(name, hum(seconds))
    (here / "in" / "bad.wav").write_text("no")
    (here / "in" / "notes.txt").write_text("no")
    for _ in range(2):  # The second run must not take the first's results for sources.
        with pytest.raises(SystemExit, match=r"1 of 4 conversions failed:\n  in/bad.wav: not readable"):
            convert("--source", "in", "--reference", "voice.wav", "--output", "in/out")
    lengths = {path.name: len(load(path)) for path in (here / "in" / "out").iterdir()}
    assert lengths == {"x.wav.wav": 4800, "X.mp3.wav": len(load("in/X.mp3")), "y z.wav": 8000}


def test_pairs_convert_and_never_overwrite_an_input(here):
    rows = [
        "a.wav,voice.wav,out/1.wav",
        "a.wav,voice.wav,out/../out/1.wav",
        "a.wav,voice.wav,voice.wav",
        "a.wav,,2.wav",
    ]
    (here / "list").mkdir()
    (here / "list" / "p.csv").write_text(
        "\n".join(["source,reference,output", *(f"../{r}".replace(",v", ",../v") for r in rows)])
    )
    before = (here / "voice.wav").read_bytes()
    with pytest.raises(
        SystemExit, match=r"(?s)3 of 4 .*line 5: the reference is empty.*already the output.*it is an input"
    ):
        convert("--pairs", "list/p.csv")
    assert len(load("list/out/1.wav")) == 8000
    assert (here / "voice.wav").read_bytes() == before


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_recordings_in_the_output_folder_are_converted_and_kept(here):
    save("m/take.wav", hum(0.3))
    save("m/day2/take.wav", hum(0.4))
    originals = contents(here / "m")
    convert("--source", "m", "--reference", "voice.wav", "--output", "m/day2")
    assert originals.items() <= contents(here / "m").items()
    assert [len(load(f"m/day2/{name}.wav.wav")) for name in ("take", "day2_take")] == [4800, 6400]


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "m4a", "ogg"])
def test_converting_a_folder_into_itself_twice_changes_nothing(here, suffix):
    save("m/take.opus", hum(0.3))
    for _ in range(2):
        convert("--source", "m", "--reference", "voice.wav", "--output", "m", "--format", suffix)
    assert {path.name for path in (here / "m").iterdir()} == {"take.opus", f"take.{suffix}"}


def test_an_incomplete_rows_source_is_an_input_too(here):
    save("b.wav", hum(0.3))
    (here / "p.csv").write_text("source,reference,output\na.wav,voice.wav,b.wav\nb.wav,,o.wav")
    before = contents(here)
    with pytest.raises(SystemExit, match=r"b\.wav: not written, because it is an input"):
        convert("--pairs", "p.csv")
    assert contents(here) == before


def test_no_one_file_ends_a_batch(here):
    resource = pytest.importorskip("resource")
    save("~take.wav", hum(0.3))
    save("long.wav", hum(2))
    (here / "loop.wav").symlink_to("loop.wav")
    sources = ["loop.wav", "x" * 300 + ".wav", "long.wav", "~take.wav"]
    rows = [f"{source},voice.wav,out/{number}.wav" for number, source in enumerate(sources)]
    (here / "p.csv").write_text("\n".join(["source,reference,output", *rows]))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with ExitStack() as stack:  # No file may pass 40 kB, as on a disk that is nearly full.
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
        with pytest.raises(
            SystemExit, match=r"3 of 4 .*\n  loop.wav: .*\n  x+.wav: .*\n  out/2.wav: File too large$"
        ):
            convert("--pairs", "p.csv")
    assert [path.name for path in (here / "out").iterdir()] == ["3.wav"]


KERNELS_AFTER_A_COMMAND = """
from dddmvc.cli import main
main()
import os, torch
def convolve(length):
    torch.conv2d(torch.zeros(2, 8, 8, length), torch.zeros(8, 8, 3, 3))
for length in range(10, 160):
    convolve(length)
with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON_CREATION):
    convolve(159), convolve(10)
print("descriptions kept:", os.environ["LRU_CACHE_CAPACITY"])
"""


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="the kernels are oneDNN's")
def test_convert_keeps_the_kernels_of_recent_lengths_only(here):
    files = ["--source", "a.wav", "--reference", "voice.wav", "--output", "out.wav", "--device=cpu"]
    printed = python("-c", KERNELS_AFTER_A_COMMAND, "convert", "--model", "tiny", *files, cwd=here).stdout
    assert re.findall(r"create:cache_(\w+),cpu,convolution", printed) == ["hit", "miss"]
    assert "descriptions kept: 128" in printed


def test_a_voice_does_not_replace_its_reference(here):
    dddmvc("voice", "--model", "tiny", "--reference", "voice.wav", "--output", "her.voice")
    with pytest.raises(SystemExit, match="it is an input"):
        dddmvc("voice", "--model", "tiny", "--reference", "her.voice", "--output", "her.voice", "--adapt")


def test_a_setting_may_have_an_exponent():
    assert setting("temperature=5e-1") == ("temperature", 0.5)


def test_saved_voices_formats_and_rates(here):
    dddmvc("voice", "--model", "tiny", "--reference", "voice.wav", "--output", "her.voice", "--adapt")
    convert("--source", "a.wav", "--reference", "her.voice", "--output", "saved.flac", "--rate", 48000)
    convert(
        "--source", "a.wav", "--reference", "voice.wav", "--output", "direct.flac", "--rate", 48000, "--adapt"
    )
    info = soundfile.info("saved.flac")
    assert (info.format, info.samplerate, info.frames) == ("FLAC", 48000, 24000)
    assert torch.equal(load("saved.flac"), load("direct.flac"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--source", "gone.wav"], "gone.wav: No such file"),
        (["--reference", "silent.wav"], "silent.wav: the reference is silent"),
        (["--output", "a.wav"], "a.wav: not written, because it is an input"),
        (["--output", "a.wav/b.wav"], "a.wav"),
        (["--output", "out.txt"], "out.txt: the name must end in"),
        (["--rate", "0"], "out.wav: this format takes a rate of"),
        (["--model", "nowhere"], "nowhere: not a model"),
        (["--device", "abacus"], "device abacus"),
        (["--steps", "-2"], "the setting steps must be from"),
    ],
)
def test_unusable_input_is_one_line(here, change, message):
    save("silent.wav", torch.zeros(16000))
    with pytest.raises(SystemExit) as stop:
        convert("--source", "a.wav", "--reference", "voice.wav", "--output", "out.wav", *change)
    assert stop.value.code.startswith(f"error: {message}")
    assert "\n" not in stop.value.code
    assert not (here / "out.wav").exists()


@pytest.mark.parametrize(
    "text",
    [
        "source,reference,output\na é.wav,d/b.wav,c.wav",
        "\ufeffSource;Reference;Output;;\r\n;;;;\r\na é.wav;d\\b.wav;c.wav;;\r\n",
        'My pairs\n\nnotes\toutput\tsource \treference\n"x\ny"\tc.wav\t a é.wav\td/b.wav\n',
        'sep=,\n"source", "reference", "output"\r"a é.wav", "d/b.wav", "c.wav"\r',
    ],
)
def test_pairs_files_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    (row,) = read_pairs(tmp_path / "p.csv")
    assert [row.path(c) for c in ("source", "reference", "output")] == [
        tmp_path / n for n in ("a é.wav", "d/b.wav", "c.wav")
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("source,reference,output\né,b,c".encode("cp1252"), "not UTF-8"),
        ("source,reference,output\na,b,c".encode("utf-16"), "not UTF-8"),
        (b"source,target,output\na,b,c", "expected a header line"),
        (b"source,reference,output\nSmith, J.wav,b,c", "line 2: more cells than columns"),
        (
            b'source,reference,output,text\na.wav,v,1.wav,"He said\nb.wav,v,2.wav,two',
            "line 2: a quote is not closed",
        ),
        (
            b'text,source,reference,output\n"He said,a.wav,v,1.wav\n"two",b.wav,v,2.wav',
            "line 2: a quote is not closed",
        ),
        (b"source,reference,output,Source\na,b,c,d", "two columns are named source"),
    ],
)
def test_ambiguous_pairs_files_name_the_cause(tmp_path, data, cause):
    (tmp_path / "p.csv").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        read_pairs(tmp_path / "p.csv")


def test_converting_needs_neither_torchaudio_nor_transformers(tmp_path):
    blocked = "import sys; sys.modules['torchaudio'] = sys.modules['transformers'] = None"
    code = f"{blocked}; import linear_baselines.converter; from dddmvc.cli import main; main(sys.argv[1:])"
    files = f"--source={SOURCE}", f"--reference={REFERENCE}", f"--output={tmp_path / 'out.wav'}"
    result = python("-c", code, "convert", *files)
    assert result.returncode == 0, result.stderr
