"""gpuctx-info and gpuctx-replay, run as a user runs them."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

MIB = 1 << 20
BUILT = Path(os.environ.get("top_builddir", "."), "tools").resolve()
FIXTURE = Path(__file__).with_name("version-1.trace").read_bytes()
PLAIN = b"a 0 50331648\na 1 1000\nf 0\na 2 62914560\nf 2\nf 1\n"


def run(program, *arguments, stdin=b"", **variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GPUCTX_")}
    done = subprocess.run(
        [BUILT / program, *arguments],
        input=stdin,
        env={**clean, **variables},
        capture_output=True,
        check=False,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.trace, self.svg = Path(folder.name, "<a&b>.trace"), Path(folder.name, "chart.svg")


class Info(InFolder):
    def survey(self, expected, **variables):
        status, output, _ = run("gpuctx-info", "--json", **{"GPUCTX_BACKEND": "host", **variables})
        self.assertEqual(status, expected, output)
        return json.loads(output)

    def test_devices_and_options(self):
        found = self.survey(0, GPUCTX_HOST_DEVICES="2", GPUCTX_DEVICES="1")
        self.assertEqual((found["backend"], found["problems"]), ("host", []))
        self.assertEqual([device["allowed"] for device in found["devices"]], [False, True])
        self.assertEqual(found["devices"][0]["total_bytes"], 64 << 30)
        self.assertEqual(found["options"]["host_devices"], {"value": "2", "source": "environment"})
        self.assertEqual(found["options"]["device_limit"], {"value": "none", "source": "default"})
        _, text, _ = run("gpuctx-info", GPUCTX_BACKEND="host", GPUCTX_DEVICE_LIMIT="512m")
        self.assertIn(f"libgpuctx {found['version']}, backend host", text)
        self.assertRegex(text, r"device_limit +512 MiB +environment")

    def test_misspelt_variables(self):
        for typed in ("GPUCTX_DEVICE_LIMT", "gpuctx_device_limit", "GPU_CTX_DEVICE_LIMIT"):
            (problem,) = self.survey(1, **{typed: "1G"})["problems"]
            self.assertRegex(problem, f"{typed} .* did you mean GPUCTX_DEVICE_LIMIT")
        (problem,) = self.survey(1, GPUCTX_SOMETHING_ELSE="1")["problems"]
        self.assertNotIn("did you mean", problem)

    def test_every_bad_value_is_named(self):
        found = self.survey(1, GPUCTX_DEVICE_LIMIT='"lots"\n', GPUCTX_BACKEND="metal")
        self.assertEqual((found["backend"], found["options"]["backend"]["value"]), (None, None))
        self.assertEqual(len(found["problems"]), 2)
        self.assertIn("GPUCTX_DEVICE_LIMIT", found["problems"][1])

    def test_no_usable_gpu(self):
        problems = self.survey(1, GPUCTX_BACKEND="cuda", CUDA_VISIBLE_DEVICES="")["problems"]
        self.assertRegex(problems[0], "no usable GPU.*GPUCTX_BACKEND=host")
        self.assertIn("CUDA_VISIBLE_DEVICES", problems[1])
        self.assertIn("names device 5", self.survey(1, GPUCTX_DEVICES="5")["problems"][0])

    def test_it_leaves_a_trace_alone(self):
        self.trace.write_bytes(FIXTURE)
        found = self.survey(0, GPUCTX_TRACE=str(self.trace))
        self.assertEqual(found["options"]["trace"]["value"], str(self.trace))
        self.assertEqual(self.trace.read_bytes(), FIXTURE)

    def test_command_line(self):
        self.assertEqual(run("gpuctx-info", "--jsn")[0], 2)
        self.assertIn("Usage", run("gpuctx-info", "--help")[1])


class Replay(InFolder):
    def replay(self, content, *arguments, **variables):
        self.trace.write_bytes(content)
        return run("gpuctx-replay", self.trace, *arguments, **variables)

    def findings(self, content, *arguments, expected=0, **variables):
        status, output, errors = self.replay(content, "--json", *arguments, **variables)
        self.assertEqual((status, errors), (expected, ""))
        return json.loads(output)

    def test_version_1_reads_for_ever(self):
        found = self.findings(FIXTURE)
        self.assertEqual((found["fits"], found["allocations"], found["frees"]), (True, 6, 4))
        peaks = [(each["live_peak"], each["live_bytes"]) for each in found["devices"]]
        self.assertEqual(peaks, [(72 * MIB, 2 * MIB), (1000, 0)])
        self.assertGreaterEqual(found["devices"][0]["held_peak"], 72 * MIB)
        self.assertEqual(found["pinned"]["live_peak"], 65536)
        self.assertEqual(
            [(each["context"], each["label"], each["live_peak"]) for each in found["contexts"]],
            [
                (2, "", 64 * MIB),
                (1, 'loader <"a" & \\> é', 8 * MIB),
                (1, "second run", 2 * MIB),
                (0, "", 1000),
            ],
        )

    def test_eight_full_cards(self):
        blocks = [f"a {n} {1 << 30} {n % 8 + 1} {n % 8} 256\n" for n in range(8 * 79)]
        trace = "".join(["gpuctx-trace 1\n", *blocks, "end\n"]).encode()
        found = self.findings(trace, "--host-device-size", "80G")
        self.assertEqual([each["live_peak"] for each in found["devices"]], [79 << 30] * 8)

    def test_more_pinned_memory_than_the_machine_has(self):
        machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        count = (machine >> 30) + 2
        blocks = [f"p {n} {1 << 30} 1 0 256\n" for n in range(count)]
        trace = "".join(["gpuctx-trace 1\n", *blocks, "end\n"]).encode()
        found = self.findings(trace, "--host-device-size", str(machine))
        self.assertEqual(found["pinned"]["live_peak"], count << 30)

    def test_would_it_fit(self):
        self.assertTrue(self.findings(PLAIN, "--device-limit", "80M")["fits"])
        for arguments in (["--device-limit=56M"], ["--host_device_size", "56 MiB"]):
            found = self.findings(PLAIN, *arguments, expected=1)
            self.assertEqual((found["fits"], found["failure"]["line"]), (False, 4))
            self.assertEqual(list(found["options"].values()), ["56 MiB"])
        self.assertEqual(self.findings(PLAIN, "--backing", "slabs")["options"]["backing"], "slabs")
        self.assertIn("does not fit", self.replay(PLAIN, GPUCTX_DEVICE_LIMIT="56M")[1])
        self.assertEqual(self.replay(b"a 1 35184372088832\n")[0], 1)
        self.assertIn("peak live 60.00 MiB", run("gpuctx-replay", "-", stdin=PLAIN)[1])

    def test_other_ways_to_save_it_read_the_same(self):
        for content in (PLAIN, FIXTURE):
            expected = self.findings(content)
            for variant in (
                content.replace(b"\n", b"\r\n"),
                content.replace(b"\n", b"\r"),
                b"\xef\xbb\xbf" + content,
                b"\n# a note\n" + content.replace(b"\n", b" \t\n\n" + b" " * 5000),
                content.replace(b"0 ", b"0  \t "),
                content.decode().replace("\n", "\r\n").encode("utf-16"),
                b"\xfe\xff" + content.decode().encode("utf-16-be"),
            ):
                self.assertEqual(self.findings(variant), expected)

    def test_a_bad_line_gets_its_number_and_cause(self):
        head = b"gpuctx-trace 1\r\n\r\n"
        for content, message in (
            (b"a 1 5\n\nf 2\n", ":3: block 2 is freed, but is not live"),
            (b"a 1 5\na 1 5\n", ":2: block 1 is allocated while it is still live"),
            (b"a 1 5\na 2", ":2: .*cut off: BYTES is missing"),
            (b"a 12 5\nf 1", ":2: .*cut off: block 1"),
            (b"a 1 -5\n", ":1: BYTES is `-5`"),
            (b"a 1 1,024\n", ":1: BYTES is `1,024`"),
            (b"a 1 1 024\n", ":1: `024` follows"),
            (b"a 1 18446744073709551616\n", ":1: BYTES .* at most"),
            (b"\x1b[2J 1\n", r":1: `\?\[2J` starts no record"),
            (b"a 1 18446744073709551615\n", ":1: .*overflows"),
            (b"a 1 5\0\n", ":1: .*NUL"),
            (b"a" * 100000 + b"\n", ":1: a word is too long"),
            (b"gpuctx-trace 2\n", ":1: .*version 2"),
            (head + b"a 1 5 1 0 25", ":3: .*cut off"),
            (head + b"a 1 5 1 0 2", ":3: .*cut off"),
            (head + b"a 1 5 1 0 3\n", ":3: ALIGNMENT .* power of two"),
            (head + b"a 1 5 1 64 1\n", ":3: DEVICE .* 63 at most"),
            (head + b'l 1 "open\n', ":3: LABEL must stand in double quotes"),
            (head + b'l 1 "\\n"\n', ":3: a backslash"),
            (head + b'l 1 "' + b"x" * 64 + b'"\n', ":3: LABEL is longer"),
            (b"\n", "is empty"),
        ):
            status, output, errors = self.replay(content)
            self.assertEqual((status, output), (2, ""), content[:40])
            self.assertRegex(errors, message)

    def test_a_doubtful_end_gets_a_warning(self):
        for content, warning in ((b"a 1 5\na 2 40", ":2: .*cut off"), (FIXTURE[:-4], "killed")):
            status, _, errors = self.replay(content)
            self.assertEqual(status, 0)
            self.assertRegex(errors, warning)

    def test_labels_stay_text(self):
        label = rb"</text><script>\x22&\x01\xff\xef\xbf\xbf]]>"
        content = b'gpuctx-trace 1\nl 5 "%s"\na 1 9 5 0 1\nend\n' % label
        found = self.findings(content, "--svg", self.svg)
        self.assertEqual(found["contexts"][0]["label"], '</text><script>"&\x01\ufffd\uffff]]>')
        chart = ElementTree.parse(self.svg).getroot()
        tags = {node.tag.split("}")[1] for node in chart.iter()}
        self.assertEqual(tags, {"svg", "rect", "text", "path"})
        self.assertIn('</text><script>"&\ufffd\ufffd\ufffd]]>', "".join(chart.itertext()))
        self.assertIn("<a&b>.trace", "".join(chart.itertext()))

    def test_a_long_file_shows_progress_and_keeps_its_peak_in_the_chart(self):
        pairs = b"".join(b"a %d 512\nf %d\n" % (i, i) for i in range(30000))
        content = pairs + b"a 0 1073741824\nf 0\n" + pairs
        status, _, errors = self.replay(content, "--svg", self.svg)
        self.assertEqual(status, 0)
        self.assertRegex(errors, r"^100000 records, 8\d%\n$")
        self.assertIn("live (area), peak 1.00 GiB", self.svg.read_text())
        self.assertLess(self.svg.stat().st_size, 40000)

    def test_the_trace_is_never_overwritten(self):
        self.findings(FIXTURE, GPUCTX_TRACE=str(self.trace))
        self.assertEqual(self.trace.read_bytes(), FIXTURE)
        for option in ("--svg", "--trace"):
            self.assertEqual(self.replay(FIXTURE, option, self.trace)[0], 2)
            self.assertEqual(self.trace.read_bytes(), FIXTURE)

    def test_command_line(self):
        for arguments, message in (
            (["--device-limit", "lots"], "device_limit takes"),
            (["--device-limit"], "needs a value"),
            (["--limit", "1G"], "no option"),
            (["other.trace"], "one trace"),
            (["--svg", self.svg / "missing"], "cannot write"),
        ):
            status, _, errors = self.replay(PLAIN, *arguments)
            self.assertEqual(status, 2)
            self.assertIn(message, errors)
        self.assertIn("No such file", run("gpuctx-replay", self.svg, LC_ALL="C")[2])
        self.assertIn("directory", run("gpuctx-replay", self.svg.parent, LC_ALL="C")[2])


if __name__ == "__main__":
    result = unittest.main(exit=False).result
    failed = len(result.failures) + len(result.errors)
    print(f"{result.testsRun - failed} passed, {failed} failed, 0 skipped")
    sys.exit(failed > 0)
