#!/usr/bin/env python3
"""Submits a job over gRPC, follows it, and cancels it once its loss is low enough.

Generate the stubs from proto/ once, then pass a JSON spec with absolute paths, such as the job.json
of an earlier run with another output_dir:

    pip install grpcio-tools
    mkdir stubs
    python -m grpc_tools.protoc -I proto --python_out stubs --grpc_python_out stubs \\
        proto/octet/v1/*.proto
    PYTHONPATH=stubs examples/orchestrator.py job.json --target-loss 2.5
"""

import argparse
import os
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import grpc
from google.protobuf import json_format
from octet.v1 import job_pb2, job_service_pb2, job_service_pb2_grpc, job_spec_pb2


def connect(server: str, tls_ca: Path | None) -> job_service_pb2_grpc.JobServiceStub:
    if tls_ca is None:
        return job_service_pb2_grpc.JobServiceStub(grpc.insecure_channel(server))
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials(tls_ca.read_bytes()),
        grpc.access_token_call_credentials(os.environ["OCTET_TOKEN"]),
    )
    return job_service_pb2_grpc.JobServiceStub(grpc.secure_channel(server, credentials))


def follow(
    jobs: job_service_pb2_grpc.JobServiceStub, job_id: str
) -> Iterator[job_service_pb2.WatchJobResponse]:
    """The job's updates until it ends. A broken stream goes on after the last step it gave."""
    request = job_service_pb2.WatchJobRequest(job_id=job_id)
    while True:
        try:
            for update in jobs.WatchJob(request, wait_for_ready=True):
                if update.steps:
                    request.after_step = update.steps[-1].step
                yield update
            return
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise
            time.sleep(1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("spec", type=Path)
    parser.add_argument("--target-loss", type=float, default=0)
    parser.add_argument("--server", default=os.environ.get("OCTET_SERVER", "127.0.0.1:7470"))
    parser.add_argument("--tls-ca", type=Path, help="use TLS, and the token in $OCTET_TOKEN")
    arguments = parser.parse_args()

    jobs = connect(arguments.server, arguments.tls_ca)
    spec = json_format.Parse(arguments.spec.read_text(), job_spec_pb2.JobSpec())
    # With a request id, sending this again after a lost answer would not queue a second job.
    request = job_service_pb2.SubmitJobRequest(spec=spec, request_id=str(uuid.uuid4()))
    job = jobs.SubmitJob(request, timeout=30).job
    print(f"submitted {job.id}", flush=True)

    reached = False
    for update in follow(jobs, job.id):
        job = update.job
        for step in update.steps:
            print(f"step {step.step} loss {step.loss:.4f}", flush=True)
            if step.loss < arguments.target_loss and not reached:
                jobs.CancelJob(job_service_pb2.CancelJobRequest(job_id=job.id), timeout=30)
                reached = True
    print(job_pb2.JobState.Name(job.state), job.reason)
    return 0 if reached or job.state == job_pb2.JOB_STATE_SUCCEEDED else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
