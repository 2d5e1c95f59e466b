"""Tests of the scripts that judge and publish a run. A shell script stands in for the programs."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.dom import minidom

BENCH = Path(__file__).resolve().parent.parent


def figure(name, median):
    value = median or 0
    spread = {"q1": value, "q3": value, "p99": value}
    return {"name": name, "samples": 0 if median is None else 9, "median": value, **spread}


def row(ours, goal, target, peer, slack=0):
    sides = {"ours": figure("libgpuctx", ours), "peer": figure("a peer", peer)}
    goals = {"goal": goal, "target": target, "slack": slack}
    return {"type": "row", "title": "a | b", "unit": "ns", "note": "", **sides, **goals}


def echo(*records):
    return "".join(f"echo '{json.dumps(record)}';" for record in records)


class Reporting(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.json = self.folder / "bench.json"

    def script(self, name, *args):
        command = [sys.executable, "-B", BENCH / name, *args]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def run_groups(self, groups, *args, timeout=60):
        program = self.folder / "program"
        cases = "".join(f"{name}) {body};; " for name, body in groups.items())
        program.write_text(f"#!/bin/sh\ncase $1 in {cases} *) echo {' '.join(groups)};; esac\n")
        program.chmod(0o755)
        options = ["--json", self.json, "--peers", self.folder, "--timeout", str(timeout)]
        return self.script("run.py", program, *options, *args)

    def verdicts(self):
        return [one["verdict"] for one in json.loads(self.json.read_text())["rows"]]

    def test_verdicts_turn_at_the_target(self):
        cases = [
            (row(25, "faster", 4, 100), "met"),
            (row(25.1, "faster", 4, 100), "missed"),
            (row(85, "within", 1.5, 50, slack=10), "met"),
            (row(85.1, "within", 1.5, 50, slack=10), "missed"),
            (row(0, "within", 0, None), "met"),
            (row(1, "within", 0, None), "missed"),
            (row(25, "faster", 4, None), "skipped"),
            (row(None, "within", 2, 50), "skipped"),
            (row(25, "report", 0, 1), "reported"),
        ]
        done = self.run_groups({"all": echo(*(one for one, _ in cases)) + ":"})
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(self.verdicts(), [verdict for _, verdict in cases])

    def test_a_crash_or_a_hang_loses_no_other_row(self):
        met = echo(row(1, "faster", 2, 9))
        groups = {"crash": met + "echo why >&2; exit 3", "hang": "exec sleep 60", "good": met + ":"}
        done = self.run_groups(groups, timeout=2)
        self.assertEqual(done.returncode, 1)
        self.assertEqual(self.verdicts(), ["met", "failed", "failed", "met"])
        self.assertIn("exit status 3: why", done.stdout)

    def test_the_filter_picks_groups_and_refuses_unknown_ones(self):
        groups = {"one": echo(row(1, "faster", 2, 9)) + ":", "two": "exit 1"}
        self.assertEqual(self.run_groups(groups, "--groups", "one").returncode, 0)
        self.assertEqual(self.verdicts(), ["met"])
        self.assertIn("this build has: one two", self.run_groups(groups, "--groups", "x").stderr)

    def test_publishing_replaces_only_the_generated_part(self):
        points = [
            {"type": "measurement", "work": "w", "threads": n, "figure": figure("a<b", 10 * n)}
            for n in (1, 2, 4, 8, 16)
        ]
        self.run_groups({"all": echo(row(1500, "faster", 4, 3000), *points) + ":"})
        page = self.folder / "benchmarks.md"
        page.write_text("before\n<!-- begin results -->\nstale\n<!-- end results -->\nafter\n")
        done = self.script("publish.py", self.json, "--docs", self.folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        text = page.read_text(encoding="utf-8")
        self.assertTrue(text.startswith("before\n") and text.endswith("after\n"))
        self.assertNotIn("stale", text)
        self.assertRegex(text, r"\| a \\\| b \| 1.5 µs .* 3 µs \| 2 . as fast .* missed \|")
        labels = minidom.parse(str(self.folder / "benchmarks.svg")).getElementsByTagName("text")
        self.assertIn("a<b", [label.firstChild.data for label in labels])


if __name__ == "__main__":
    unittest.main()
