"""The services, by systemd's own checks."""

import subprocess
import unittest

from rig import BIN, ROOT, Case, require


class Units(Case):
    def test_systemd_finds_no_fault(self):
        units = []
        for unit in (ROOT / "deploy/systemd").glob("*.service"):
            # It checks that the program exists.
            units.append(self.scratch / unit.name)
            units[-1].write_text(unit.read_text().replace("=/usr/bin/", f"={BIN}/"))
        self.assertEqual(len(units), 2)
        done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        # A misspelt key is only a warning.
        self.assertNotIn("octet", done.stderr)

    def test_the_services_user_is_made(self):
        (self.scratch / "etc").mkdir()
        self.call("systemd-sysusers", "--root", self.scratch, ROOT / "deploy/systemd/sysusers.conf")
        self.assertRegex(
            (self.scratch / "etc/passwd").read_text(), "octet:.*:/var/lib/octet-worker:"
        )


if __name__ == "__main__":
    require(tools=["systemd-analyze", "systemd-sysusers"])
    unittest.main()
