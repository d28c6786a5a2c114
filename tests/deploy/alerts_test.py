"""Prometheus's configuration and alerts, by promtool."""

import re
import unittest

from rig import ROOT, Case, require

CASES = ROOT / "tests/deploy/alerts.test.yml"


class Alerts(Case):
    def test_the_configuration_is_valid(self):
        self.call("promtool", "check", "config", ROOT / "deploy/prometheus/prometheus.yml")

    def test_each_fires_for_its_fault_and_none_for_healthy_jobs(self):
        self.call("promtool", "test", "rules", CASES)

    def test_each_has_a_case(self):
        alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
        self.assertEqual(set(re.findall(r'alertname="(\w+)"', CASES.read_text())), set(alerts))


if __name__ == "__main__":
    require(tools=["promtool"])
    unittest.main()
