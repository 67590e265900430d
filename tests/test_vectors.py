import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from opconform import load_results, parse_case, reference
from opconform.cases.inputs import make_inputs
from opconform.errors import UsageError
from opconform.judge.outcome import Returned
from opconform.judge.verdict import judge
from opconform.results.records import Header
from opconform.vectors import exporting, verifying
from opconform.vectors.manifest import read_manifest

PAGE = (Path(__file__).parents[1] / "docs/vectors.md").read_text(encoding="utf-8")
SAMPLE = Path(__file__).parent / "samples/vectors"
CONV = "conv x=1x2x5x6 w=3x2x3x2 pad=1 bias=yes data=real"


def documented(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


class Export:
    """One exported case, and an implementation's reply to it."""

    def __init__(self, folder, line, onnx=False, algorithm=None):
        self.folder, self.case = folder, parse_case(line)
        lines = exporting.with_evidence([self.case.line])
        self.entry, *self.valid = exporting.export(lines, folder, "test", onnx, algorithm)["cases"]

    def reply(self, ending):
        return self.folder / "outputs" / f"{self.entry['id']}.{ending}"

    def value(self, name="y"):
        return np.load(self.folder / self.entry["outputs"][name]["answers"][0]["value"])

    def compute_the_valid_calls(self):
        for entry in self.valid:
            y = np.load(self.folder / entry["outputs"]["y"]["answers"][0]["value"])
            np.save(self.folder / "outputs" / f"{entry['id']}.y.npy", y.astype("f4"))

    def verify(self, **arrays):
        for name, array in arrays.items():
            np.save(self.reply(f"{name}.npy"), array)
        header, out = (
            Header(backend="mine", device="cpu", settings={}),
            self.folder.parent / "results",
        )
        run = verifying.verify(
            self.folder, self.folder / "outputs", header, [], out, lambda *_: None
        )
        return run.rows[0]


@pytest.fixture
def export(tmp_path):
    return lambda line=CONV, **options: Export(tmp_path / "vectors", line, **options)


def test_the_documented_round_trip(cli, tmp_path):
    (tmp_path / "my_kernel.py").write_text(documented("python"))
    for program, *arguments in map(shlex.split, documented("sh").splitlines()):
        if program == "opconform":
            cli(*arguments, status=0)
        else:
            subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    table = load_results(tmp_path / "opconform-results")
    assert len(table) == len(read_manifest(tmp_path / "vectors")["cases"])
    assert set(table.status) == {"pass", "unsupported"}
    assert set(table.backend) == {"my-kernel"}
    assert (tmp_path / "opconform-results/report.html").is_file()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_kernel(export, tmp_path):
    vectors = export("prelu x=2x3x2 w=3 data=real")
    (tmp_path / "kernel.c").write_text(
        documented("c")
        + """
        void load(const char *path, float *values, size_t count) {
            unsigned char start[10];
            FILE *file = fopen(path, "rb");
            fread(start, 1, 10, file);
            fseek(file, start[8] + 256 * start[9], SEEK_CUR);
            fread(values, sizeof *values, count, file);
        }
        int main(int count, char **paths) {
            float x[12], w[3];
            load(paths[1], x, 12);
            load(paths[2], w, 3);
            for (int i = 0; i < 12; i++) x[i] *= x[i] < 0 ? w[i / 2 % 3] : 1;
            return write_npy(paths[3], "(2, 3, 2)", x, 12);
        }"""
    )
    subprocess.run(["cc", "-w", "kernel.c", "-o", "kernel"], cwd=tmp_path, check=True)
    inputs = [vectors.folder / tensor["file"] for tensor in vectors.entry["inputs"].values()]
    subprocess.run([tmp_path / "kernel", *inputs, vectors.reply("y.npy")], check=True)
    assert vectors.verify()["status"] == "pass"


def test_the_stored_format_1_export_still_opens(cli, tmp_path):
    done = cli("verify", SAMPLE, status=1)
    table = load_results(tmp_path / "opconform-results")
    assert dict(zip(table.case, table.status, strict=True)) == {
        "prelu x=1x2x3 w=2 grad=yes": "pass",
        "conv x=1x1x4 w=1x1x2 dtype=bfloat16 data=real": "pass",
        "conv x=1x1x7 w=1x1x3": "wrong_value",
        "conv x=1x1x4 w=1x1x2 stride=0": "inconclusive",  # Its only valid neighbour is wrong.
        "conv_transpose x=1x1x2 w=1x1x2": "unsupported",
    }
    assert "the kernel is flipped" in done.stdout


@pytest.mark.parametrize("flip", [1, -1])
def test_a_row_is_the_one_that_a_run_gives(export, flip):
    vectors = export()
    inputs = make_inputs(vectors.case)
    y = reference.conv(inputs["x"], inputs["w"][..., ::flip], inputs["bias"], pad=1).astype("f4")
    direct = judge(vectors.case, inputs, Returned({"y": y.astype(float)}, {"y": "float32"}))
    for fault in direct.get("faults", ()):
        del fault["evidence"]  # The row itself has it.
    assert vectors.verify(y=np.asfortranarray(y.astype(">f4"))) == direct
    assert direct["status"] == ("pass" if flip == 1 else "wrong_value")


def test_gradients_need_every_output_and_keep_their_convention(export):
    vectors = export("prelu x=4x3x5 w=3 grad=yes")
    y, dx, dw = (vectors.value(name).astype("f4") for name in ("y", "dx", "dw"))
    assert ".dw.npy" in vectors.verify(y=y, dx=dx)["message"]
    inputs = make_inputs(vectors.case)
    row = vectors.verify(dx=np.where(inputs["x"] == 0, inputs["dy"], dx).astype("f4"), dw=dw)
    assert (row["status"], row["convention"]) == ("pass", "gradient_at_zero=one")


def test_a_missing_or_refused_gradient_hides_no_other_output(export):
    vectors = export("prelu x=4x3x5 w=3 grad=yes")
    y, dx = (vectors.value(name).astype("f4") for name in ("y", "dx"))
    row = vectors.verify(y=y, dx=dx + 1)
    assert [(f["output"], f["status"]) for f in row["faults"]] == [
        ("dw", "crash"),
        ("dx", "wrong_value"),
    ]
    vectors.reply("dx.npy").unlink()
    vectors.reply("backward.refused.txt").touch()
    row = vectors.verify()
    assert (row["status"], row["output"], row["passed"]) == ("refused_valid", "dx dw", "y")
    vectors.reply("backward.refused.txt").rename(vectors.reply("backward.unsupported.txt"))
    assert vectors.verify()["status"] == "unsupported"
    assert vectors.verify(y=y + 1)["status"] == "wrong_value"


@pytest.mark.parametrize(("algorithm", "status"), [(None, "wrong_value"), ("winograd", "pass")])
def test_an_export_allows_for_an_algorithm_only_if_asked(export, algorithm, status):
    vectors = export(algorithm=algorithm)
    y = (vectors.value() + 5e-5).astype("f4")
    bound = np.load(vectors.folder / vectors.entry["outputs"]["y"]["answers"][0]["bound"])
    assert (np.abs(y - vectors.value()) <= bound).all() == (status == "pass")
    assert vectors.verify(y=y)["status"] == status


def test_a_refusal_needs_the_valid_call_to_be_computed(export):
    vectors = export("conv x=1x1x4 w=1x1x2 stride=0")
    (valid,) = vectors.valid
    assert valid["case"] == "conv x=1x1x4 w=1x1x2"
    vectors.reply("refused.txt").touch()
    assert vectors.verify()["status"] == "inconclusive"
    (vectors.folder / "outputs" / f"{valid['id']}.unsupported.txt").touch()
    assert vectors.verify()["status"] == "unsupported"


def test_a_reply_to_other_inputs_is_not_read(tmp_path, monkeypatch):
    old = Export(tmp_path / "old", CONV)
    monkeypatch.setattr(
        exporting, "make_inputs", lambda case: {k: -a for k, a in make_inputs(case).items()}
    )
    new = Export(tmp_path / "new", CONV)
    assert old.verify(y=old.value().astype("f4"))["status"] == "pass"
    shutil.copy(old.reply("y.npy"), new.folder / "outputs")
    assert new.verify()["error"] == "MissingOutput"
    assert new.verify(y=new.value().astype("f4"))["status"] == "pass"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + data[128:],
        lambda data: data[128:],
        lambda data: data.replace(b"(1, 3, 5, 7), }" + b" " * 12, b"(9999999999999, 3, 5, 7), }"),
        lambda data: data.replace(b"'<f4'", b"'|S4'"),
        lambda data: data.replace(b"{", b"("),
    ],
)
def test_a_malformed_output_is_a_finding(export, damage):
    vectors = export()
    assert vectors.verify(y=vectors.value().astype("f4"))["status"] == "pass"
    vectors.reply("y.npy").write_bytes(damage(vectors.reply("y.npy").read_bytes()))
    row = vectors.verify()
    assert (row["status"], row["error"]) == ("crash", "MalformedOutput")


def test_nothing_is_unpickled(export, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "unpickled",)

    vectors = export()
    assert vectors.verify(y=np.array([Marker()]))["error"] == "MalformedOutput"
    vectors.reply("y.npy").write_bytes(pickle.dumps(Marker()))
    assert vectors.verify()["error"] == "MalformedOutput"
    assert not (tmp_path / "unpickled").exists()


def test_shape_dtype_and_contradictions(export):
    vectors = export()
    y = vectors.value()
    assert vectors.verify(y=y)["status"] == "wrong_dtype"
    assert vectors.verify(y=y.astype("f4").ravel())["status"] == "wrong_shape"
    vectors.reply("unsupported.txt").touch()
    assert "contradict" in vectors.verify(y=y.astype("f4"))["message"]


def test_bfloat16_travels_as_float32_or_as_bits(export):
    vectors = export("conv x=1x2x9 w=2x2x3 dtype=bfloat16 data=real")
    x = np.load(vectors.folder / vectors.entry["inputs"]["x"]["file"])
    assert x.dtype == "float32"
    assert not (x.view("uint32") & 0xFFFF).any()
    y = vectors.value().astype(ml_dtypes.bfloat16)
    for form in (y, y.astype("float32"), y.view("uint16"), y.view("uint16").astype(">u2")):
        assert vectors.verify(y=form)["status"] == "pass"
    assert vectors.verify(y=vectors.value().astype("float32"))["status"] == "wrong_dtype"


@pytest.mark.parametrize(
    ("line", "demand", "text", "status"),
    [
        ("conv x=1x1x4 w=1x1x2 stride=0", "refusal", "", "pass"),
        ("conv x=1x1x4 w=1x1x2 pad=-1", "either", "EINVAL", "pass"),
        ("conv x=1x1x4 w=1x1x2", "values", "EINVAL", "refused_valid"),
        ("prelu x=2x3 w=3x1", "refusal", "bad rank", "pass"),
        ("prelu x=2x3 w=3x1", "refusal", "\ufeffTypeError: bad rank\r\n", "wrong_error"),
    ],
)
def test_refusals(export, line, demand, text, status):
    vectors = export(line)
    assert vectors.entry["expect"] == demand
    assert vectors.verify()["error"] == "MissingOutput"
    vectors.reply("refused.txt").write_text(text, encoding="utf-8")
    vectors.compute_the_valid_calls()
    assert vectors.verify()["status"] == status


def test_values_for_an_error_case(export):
    vectors = export("conv x=1x1x4 w=1x1x2 stride=0")
    assert vectors.verify(y=np.zeros(3, "f4"))["status"] == "accepted_invalid"


@pytest.mark.parametrize("line", ["prelu x=scalar w=1", "conv x=0x2x4 w=3x2x2"])
def test_scalar_and_empty_outputs(export, line):
    vectors = export(line)
    assert vectors.verify(y=vectors.value().astype("f4"))["status"] == "pass"


def test_exit_status_and_known_deviations(cli, export, tmp_path):
    vectors = export()
    assert "conv left no output" in cli("verify", "vectors", status=1).stdout
    vectors.reply("refused.txt").touch()
    (tmp_path / "opconform-deviations.toml").write_text(
        '[[deviation]]\nid = "no-bias"\nkind = "limit"\nreason = "It has no bias."\n'
        'when = "op == \'conv\'"\nstatus = "refused_valid"\n'
        f'example = "{CONV}"\n'
    )
    assert "no-bias" in cli("verify", "vectors", status=0).stdout
    vectors.reply("refused.txt").rename(vectors.reply("unsupported.txt"))
    assert "No check was executed" in cli("verify", "vectors", status=2).stdout


def test_export_overwrites_nothing(export):
    vectors = export()
    vectors.verify(y=vectors.value().astype("f4"))
    for place in (vectors.folder, vectors.folder / "outputs", vectors.reply("y.npy")):
        with pytest.raises(UsageError, match="left alone"):
            Export(place, CONV)
    assert vectors.verify()["status"] == "pass"


def test_a_changed_export_is_refused(export):
    vectors = export()
    y = vectors.value()
    np.save(vectors.folder / vectors.entry["outputs"]["y"]["answers"][0]["value"], 0 * y)
    with pytest.raises(UsageError, match="damaged"):
        vectors.verify(y=np.zeros_like(y, "f4"))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format": 1', '"format": 2', "upgrade"),
        ('"format"', "format", "not valid JSON"),
        ('"format": 1', '"format": null', "not written by"),
        ('"cases"', '"items"', "a list of cases"),
        ('"inputs"', '"input"', "case 1 is damaged: it lacks 'inputs'"),
        ('"file": "cases', '"file": "../cases', "not one of its files"),
        ("pad=1", "pad=2", "have changed"),
    ],
)
def test_a_bad_manifest(export, old, new, words):
    vectors = export()
    path = vectors.folder / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=words):
        vectors.verify()


def test_a_manifest_saved_by_an_editor(export):
    vectors = export()
    path = vectors.folder / "manifest.json"
    text = json.dumps(json.loads(path.read_text()), indent="\t", sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert vectors.verify(y=vectors.value().astype("f4"))["status"] == "pass"


@pytest.mark.parametrize(
    "line",
    [
        "prelu x=2x3x4x3 w=3",
        "prelu x=scalar w=1",
        "conv x=1x4x6x7 w=4x2x3x2 stride=2,1 pad=0:1,2:0 dilation=1,2 groups=2 bias=yes",
        "conv x=1x2x6 w=2x2x2 pad=same_lower",
        "conv x=1x2x6 w=2x2x3 pad=2:1 pad_mode=circular",
        "conv_transpose x=1x2x4 w=2x3x3 stride=2 pad=0:1 output_pad=1",
        "conv_transpose x=1x2x4 w=2x3x3 stride=2 pad=same output_pad=1",
        "conv_transpose x=1x2x4 w=2x3x2 stride=3 pad=same_lower",
    ],
)
def test_the_onnx_layout_round_trip(export, line):
    runtime = pytest.importorskip("opconform.adapters.onnxruntime").ort
    onnx = pytest.importorskip("onnx")
    from onnx.backend.test.loader import load_model_tests

    vectors = export(line, onnx=True)
    (test,) = load_model_tests(str(vectors.folder), "onnx")
    model, data = Path(test.model_dir, "model.onnx"), Path(test.model_dir, "test_data_set_0")
    onnx.checker.check_model(model, full_check=True)
    *inputs, stored = map(onnx.load_tensor, sorted(data.iterdir()))
    feeds = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in inputs}
    (y,) = runtime.InferenceSession(model).run(None, feeds)
    np.testing.assert_array_equal(y, onnx.numpy_helper.to_array(stored))
    onnx.save_tensor(onnx.numpy_helper.from_array(y), vectors.reply("y.pb"))
    assert vectors.verify()["status"] == "pass"
    vectors.reply("y.pb").write_bytes(b"")
    assert vectors.verify()["error"] == "MalformedOutput"
