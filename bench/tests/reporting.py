"""Tests of the scripts that judge and publish a run. A shell script stands in for the programs."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.dom import minidom

BENCH = Path(__file__).resolve().parent.parent
BURST = "k-means in a burst, 4K elements, 16 threads"
BESIDE = {"type": "fact", "name": "beside", "value": "baseline 0.2.0"}


def figure(name, cost):
    """`cost` is None for no figure, a number, or the three quartiles."""
    q1, median, q3 = cost if isinstance(cost, tuple) else [cost or 0] * 3
    spread = {"q1": q1, "q3": q3, "p99": q3}
    return {"name": name, "samples": 0 if cost is None else 9, "median": median, **spread}


def row(ours, goal, target, peer, slack=0, title="a | b", peer_name="a peer"):
    sides = {"ours": figure("libgpuctx", ours), "peer": figure(peer_name, peer)}
    goals = {"goal": goal, "target": target, "slack": slack}
    return {"type": "row", "title": title, "unit": "ns", "note": "", **sides, **goals}


def reading(title, cost):
    return row(cost, "report", 0, None, title=title)


def paired(title, ratios):
    one = reading(title, 100)
    one["ours"].update(baseline=figure("", 90), over_baseline=figure("", ratios))
    return one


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

    def published(self):
        page = self.folder / "benchmarks.md"
        page.write_text("before\n<!-- begin results -->\nstale\n<!-- end results -->\nafter\n")
        done = self.script("publish.py", self.json, "--docs", self.folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        return page.read_text(encoding="utf-8")

    def stored(self):
        return json.loads((self.folder / "benchmarks.json").read_text(encoding="utf-8"))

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

    def test_a_spread_that_covers_the_target_is_level(self):
        cases = [
            (row((20, 22, 25), "faster", 4, (100, 110, 120)), "met"),
            (row((20, 22, 26), "faster", 4, 100), "level"),
            (row(25, "faster", 4, (99, 110, 120)), "level"),
            (row((25, 30, 35), "faster", 4, 100), "level"),
            (row(26, "faster", 4, (90, 95, 104)), "level"),
            (row((26, 30, 35), "faster", 4, (90, 95, 103)), "missed"),
            (row((80, 82, 85), "within", 1.5, (50, 55, 60), slack=10), "met"),
            (row((80, 82, 85), "within", 1.5, (49, 55, 60), slack=10), "level"),
            (row((100, 110, 120), "within", 1.5, (50, 55, 60), slack=10), "level"),
            (row((101, 110, 120), "within", 1.5, (50, 55, 60), slack=10), "missed"),
        ]
        done = self.run_groups({"all": echo(*(one for one, _ in cases)) + ":"})
        self.assertEqual(self.verdicts(), [verdict for _, verdict in cases])
        self.assertIn("2 met, 6 level, 2 missed", done.stdout)

    def test_the_output_ends_with_what_is_worse_than_the_baseline(self):
        rows = [
            paired("same", (1.0, 1.05, 1.2)),
            paired("noisy", (1.01, 1.07, 1.2)),
            paired("slower", (1.2, 1.3, 1.4)),
            paired("slower", (1.2, 1.3, 1.4)),
            reading("control", 5),
        ]
        done = self.run_groups({"all": echo(BESIDE, *rows) + ":"}, "--baseline", __file__)
        self.assertEqual(done.returncode, 0, done.stderr)
        alone, summary, *worse = done.stdout.splitlines()[-4:]
        self.assertEqual(alone, "With no figure on the baseline: control")
        self.assertRegex(summary, "3 were .* baseline 0.2.0.* 2 of the figures are more than 5%")
        self.assertRegex(worse[0], r"missed 1.300 . 90 ns \(1.200 to 1.400\): slower")
        self.assertRegex(worse[1], r"level  1.070 . 90 ns \(1.010 to 1.200\): noisy")
        self.assertIn(summary, self.published())

    def test_a_group_that_takes_no_turns_runs_again_on_the_baseline(self):
        ours = echo(BESIDE, reading("held", 120), reading("refused", 2), reading("none", 0))
        theirs = echo(reading("none", 0), reading("refused", 0), reading("held", 100))
        groups = {
            "exact": f'if [ -n "$BENCH_LIBRARY" ]; then {theirs} else {ours} fi',
            "broken": f'[ -z "$BENCH_LIBRARY" ] || exit 3; {echo(BESIDE, reading("lost", 1))} :',
        }
        done = self.run_groups(groups, "--baseline", __file__)
        self.assertEqual(self.verdicts(), ["reported"] * 4 + ["failed"])
        self.assertIn("on the baseline: exit status 3", done.stdout)
        self.assertRegex(done.stdout, r"worse.\n.* inf .*: refused\n.* 1.200 .*: held\n$")

    def test_a_group_that_loads_no_baseline_never_runs_on_it(self):
        groups = {
            "beside": echo(BESIDE, paired("warm", 1)) + ":",
            "alone": f'[ -z "$BENCH_LIBRARY" ] || exit 3; {echo(reading("large", 1))} :',
        }
        done = self.run_groups(groups, "--baseline", __file__)
        self.assertEqual(self.verdicts(), ["reported", "reported"])
        self.assertIn("With no figure on the baseline: large", done.stdout)

    def test_a_baseline_that_is_no_file_stops_the_run(self):
        done = self.run_groups({"all": "exit 1"}, "--baseline", self.folder / "absent.so")
        self.assertIn("absent.so is not a file", done.stderr)
        self.assertFalse(self.json.exists())

    def test_the_page_has_the_chosen_rows_and_the_json_has_all(self):
        rows = [
            row(11.123456, "within", 1.1, 21, title="minor"),
            row(20, "report", 0, 16, title=BURST, peer_name="hand-captured graph"),
            row(20, "report", 0, 99, title=BURST, peer_name="a weak peer"),
            row(20, "faster", 4, 70, title=BURST, peer_name="best plain"),
        ]
        self.run_groups({"all": echo(*rows) + ":"})
        self.assertEqual(
            [line for line in self.published().splitlines() if line.startswith("|")][2:],
            [
                f"| {BURST} | 20 ns | best plain: 70 ns | 3.5 | missed |",
                f"| {BURST} | 20 ns | hand-captured graph: 16 ns | 0.8 |  |",
            ],
        )
        stored = self.stored()["C"]["rows"]
        self.assertEqual([one["peer"]["median"] for one in stored], [21, 16, 99, 70])
        self.assertEqual(stored[0]["ours"]["median"], 11.123)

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
        text = self.published()
        self.assertTrue(text.startswith("before\n") and text.endswith("after\n"))
        self.assertNotIn("stale", text)
        self.assertIn("0 met, 0 level, 1 missed", text)
        labels = minidom.parse(str(self.folder / "benchmarks.svg")).getElementsByTagName("text")
        self.assertIn("a<b", [label.firstChild.data for label in labels])

    def test_bursts_lead_the_chart(self):
        small_sum = "Sum of 4,096 floats to the host, 1 thread"
        burst = "k-means in a burst, 4K elements"
        points = [
            {"type": "measurement", "work": work, "threads": n, "figure": figure("a", n)}
            for work in (small_sum, burst)
            for n in (1, 2, 4, 8, 16)
        ]
        self.run_groups({"all": echo(reading(small_sum, 1), *points) + ":"})
        self.published()
        chart = (self.folder / "benchmarks.svg").read_text("utf-8")
        self.assertLess(chart.index(burst), chart.index(small_sum))

    def test_the_frameworks_can_be_published_alone(self):
        self.run_groups({"all": echo(row(20, "faster", 4, 70, 0, BURST, "best plain")) + ":"})
        self.published()
        rows = self.folder / "rows"
        rows.write_text(json.dumps(row(15, "faster", 1, 12, 0, "To a new tensor, 8 B", ".cuda()")))
        done = self.script("publish.py", "--frameworks", rows, "--docs", self.folder)
        self.assertEqual(done.returncode, 0, done.stderr)
        page = (self.folder / "benchmarks.md").read_text(encoding="utf-8")
        self.assertRegex(page, f"{BURST} .*\n.*To a new tensor, 8 B . 15 ns")
        self.assertEqual([len(run["rows"]) for run in self.stored().values()], [1, 1])


if __name__ == "__main__":
    unittest.main()
