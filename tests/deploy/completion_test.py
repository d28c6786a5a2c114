"""Completion, as bash asks for it."""

import unittest

from rig import Case

PRESS_TAB = """source <(octet completion bash)
COMP_LINE=$1 COMP_POINT=${#1}
_octet octet
echo "${COMPREPLY[@]}"
"""


class Completion(Case):
    def offers(self, line):
        return self.call("bash", "-c", PRESS_TAB, "bash", line).split()

    def test_verbs_flags_and_fields(self):
        self.assertEqual(self.offers("octet wa"), ["watch", "wait"])
        self.assertEqual(self.offers("octet run job.yaml --wo"), ["--workers"])
        self.assertEqual(self.offers("octet run --set optimizer.le"), ["optimizer.learning_rate="])

    def test_files_are_left_to_the_shell(self):
        self.assertEqual(self.offers("octet run "), [])
        self.assertEqual(self.offers("octet status --token-file "), [])

    def test_jobs_and_nodes_come_from_the_cluster_that_the_line_names(self):
        self.start_cluster(workers=2)
        job = self.submit({"resources.ranks": 3})
        server = self.environment.pop("OCTET_SERVER")
        self.assertEqual(self.offers(f"octet --server {server} logs --follow "), [job])
        self.assertEqual(self.offers(f"octet drain --server {server} n"), ["node-0", "node-1"])


if __name__ == "__main__":
    unittest.main()
