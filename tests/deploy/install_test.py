"""`cmake --install` gives a tree that trains away from the checkout."""

import unittest

from rig import BRIEF, BUILD, Case, overrides


class Install(Case):
    def test_the_installed_programs_train_the_installed_example(self):
        self.call("cmake", "--install", BUILD, "--component", "octet", "--prefix", "prefix")
        prefix = (self.scratch / "prefix").rename(self.scratch / "moved")
        self.call(
            *(prefix / "bin/octet", "run", prefix / "share/octet/examples/quickstart.yaml"),
            *overrides(BRIEF | {"output_dir": "run", "training.steps": 2}),
        )
        self.assertTrue((self.scratch / "run/model/model.safetensors").exists())
        self.assertIn("Apache License", (prefix / "share/octet/LICENSE").read_text())
        self.assertEqual(
            (prefix / "share/bash-completion/completions/octet").read_text(),
            self.call("octet", "completion", "bash"),
        )


if __name__ == "__main__":
    unittest.main()
