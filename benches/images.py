"""Compares the image store of `native` with Docker: pull time, and disk use.

    UNIRUN=target/release/unirun python3 benches/images.py [--image IMAGE]

The images are made from the files of IMAGE, which the daemon at DOCKER_HOST must have, and are
served by Debian's docker-registry on loopback. Run this as root, so that it can measure Docker's
directories. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import gzip
import hashlib
import io
import json
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from run_peer import mock_model

TARGET_SPEEDUP = 2.0
TARGET_DISK_RATIO = 10.0
MANY_LAYERS = 30
# The share of files whose content differs in each of the near-identical images.
CHANGED_FILES = 0.01
FIRST_COMMAND = ["/bin/sh", "-c", "echo first-command-at-$(date +%s.%N)"]
OCI = "application/vnd.oci.image"

Member = tuple[tarfile.TarInfo, bytes]


def docker(*arguments: str) -> str:
    return subprocess.check_output(["docker", *arguments], text=True).strip()


def unirun(work: Path, *arguments: str) -> None:
    env = {**os.environ, "UNIRUN_IMAGE_STORE": str(work / "store"), "OPENAI_API_KEY": "unused"}
    command = [str(Path(os.environ["UNIRUN"]).resolve()), *arguments]
    ran = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(ran.stdout + ran.stderr)


def sha256(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def disk_mb(path: str | Path) -> float:
    return int(subprocess.check_output(["du", "-sk", path]).split()[0]) / 1024


def read_files(image: str) -> list[Member]:
    """The image's files, with hard links as copies, so that any of them can go in any layer."""
    container = docker("create", image, "true")
    try:
        exported = subprocess.check_output(["docker", "export", container])
    finally:
        docker("rm", container)
    members = []
    with tarfile.open(fileobj=io.BytesIO(exported)) as archive:
        for info in archive.getmembers():
            file = archive.extractfile(info) if info.isfile() or info.islnk() else None
            header = copy.copy(info)
            if file:
                header.type, header.linkname = tarfile.REGTYPE, ""
            members.append((header, file.read() if file else b""))
    return members


def make_tar(members: list[Member]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, content in members:
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def make_layer(members: list[Member]) -> bytes:
    """Adds a unique file, so that the daemon can't have the layer already."""
    return make_tar([*members, (tarfile.TarInfo("unique"), uuid.uuid4().bytes)])


def make_config(layers: list[bytes]) -> bytes:
    rootfs = {"type": "layers", "diff_ids": [sha256(layer) for layer in layers]}
    architecture = docker("version", "--format", "{{.Server.Arch}}")
    config = {"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs}
    return json.dumps(config).encode()


@contextlib.contextmanager
def registry(work: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    storage = {"filesystem": {"rootdirectory": str(work / "registry")}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (work / "registry.yaml").write_text(json.dumps(config))
    unpacked = Path(os.environ.get("UNIRUN_TOOLS", ""), "registry/usr/bin/docker-registry")
    command = [shutil.which("docker-registry") or unpacked, "serve", work / "registry.yaml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def push(address: str, repository: str, layers: list[bytes]) -> str:
    def send(method: str, url: str, body: bytes, content_type: str) -> str:
        request = urllib.request.Request(url, body, {"Content-Type": content_type}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return str(response.headers["Location"])

    def upload(blob: bytes, kind: str) -> dict[str, object]:
        location = send("POST", f"{base}/blobs/uploads/", b"", "text/plain")
        send("PUT", f"{location}&digest={sha256(blob)}", blob, "application/octet-stream")
        return {"mediaType": f"{OCI}.{kind}", "digest": sha256(blob), "size": len(blob)}

    base = f"http://{address}/v2/{repository}"
    manifest = {
        "schemaVersion": 2,
        "config": upload(make_config(layers), "config.v1+json"),
        "layers": [upload(gzip.compress(layer, 6), "layer.v1.tar+gzip") for layer in layers],
    }
    send("PUT", f"{base}/manifests/1", json.dumps(manifest).encode(), f"{OCI}.manifest.v1+json")
    return f"{address}/{repository}:1"


def first_command_at(output: str) -> float:
    return float(re.findall(r"first-command-at-([\d.]+)", output)[0])


def time_docker(name: str) -> tuple[float, float]:
    """The seconds until the pull has ended, and until the first command has run."""
    os.sync()
    began = time.time()
    docker("pull", name)
    pulled = time.time()
    try:
        output = docker("run", "--rm", "--network=none", name, *FIRST_COMMAND)
    finally:
        docker("rmi", name)
    return pulled - began, first_command_at(output) - began


def time_unirun(name: str, work: Path, base_url: str) -> float:
    """The seconds from starting a run on an empty store until its first command has run."""
    config = {
        "sandbox": {"provider": "native", "image": name},
        "agent": {"name": "command", "command": FIRST_COMMAND},
        "run": {"dataset": "rows.jsonl", "base_url": base_url, "model": "unused"},
    }
    row = {"prompt": "Start.", "grader": {"command": ["true"], "score": "exit_code"}}
    (work / "config.yaml").write_text(json.dumps(config))
    (work / "rows.jsonl").write_text(json.dumps(row))
    os.sync()
    began = time.time()
    unirun(work, "run", "--config=config.yaml", "--out=out")
    files = [path for path in (work / "out").rglob("*") if path.is_file()]
    logs = [path.read_text(errors="replace") for path in files]
    unirun(work, "images", "prune", "--all")
    shutil.rmtree(work / "out")
    return first_command_at("".join(logs)) - began


def compare_pulls(members: list[Member], work: Path, rounds: int) -> bool:
    step = len(members) // MANY_LAYERS + 1
    parts = [members[start : start + step] for start in range(0, len(members), step)]
    megabytes = sum(len(content) for _, content in members) >> 20
    print(f"Pulls of {megabytes} MB in {len(members)} entries (median of {rounds}, in seconds)\n")
    print("| Layers | `docker pull` | Docker's first command | unirun's first command | Speedup |")
    print("|---|---|---|---|---|")
    speedups: list[float] = []
    with registry(work) as address, mock_model() as base_url:
        images = [[make_layer(members)], [make_layer(part) for part in parts]]
        with ThreadPoolExecutor() as pool:
            names = list(pool.map(lambda it: push(address, f"layers-{len(it)}", it), images))
        for name, layers in zip(names, images, strict=True):
            times = [(*time_docker(name), time_unirun(name, work, base_url)) for _ in range(rounds)]
            pull, first, ours = map(statistics.median, zip(*times, strict=True))
            speedups.append(pull / ours)
            print(f"| {len(layers)} | {pull:.2f} | {first:.2f} | {ours:.2f} | {pull / ours:.1f}x |")
    return min(speedups) >= TARGET_SPEEDUP


def rebuild(members: list[Member], number: int) -> list[Member]:
    """The same files as if built again: all with new times, and a few with new content."""
    generator = random.Random(number)
    rebuilt = []
    for info, content in members:
        header = copy.copy(info)
        header.mtime += number
        is_changed = info.isfile() and generator.random() < CHANGED_FILES
        rebuilt.append((header, content + b"%d" % number if is_changed else content))
    return rebuilt


def compare_disk(members: list[Member], work: Path, count: int) -> bool:
    names = []
    docker_mb = 0.0
    try:
        for number in range(count):
            name = f"unirun-bench-disk:{number}"
            layer = make_layer(rebuild(members, number))
            manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
            files = {
                "layer.tar": layer,
                "config.json": make_config([layer]),
                "manifest.json": json.dumps(manifest).encode(),
            }
            saved = work / "saved.tar"
            saved.write_bytes(make_tar([(tarfile.TarInfo(path), files[path]) for path in files]))
            unirun(work, "images", "import", str(saved))
            docker("load", "--input", str(saved))
            names.append(name)
            upper = docker("image", "inspect", "--format={{.GraphDriver.Data.UpperDir}}", name)
            docker_mb += disk_mb(upper)
    finally:
        if names:
            docker("rmi", *names)
    ours = disk_mb(work / "store")
    print(
        f"\n{count} images that share no layer, with {CHANGED_FILES:.0%} of their files changed\n"
    )
    print(f"Docker {docker_mb:.0f} MB, unirun {ours:.0f} MB: {docker_mb / ours:.1f} times less")
    return docker_mb / ours >= TARGET_DISK_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default="bench-base:latest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--disk-images", type=int, default=20)
    parser.add_argument("--disk-entries", type=int, default=4000, help="the size of each image")
    args = parser.parse_args()

    print(f"Docker's storage driver: {docker('info', '--format', '{{.Driver}}')}\n")
    members = read_files(args.image)
    with tempfile.TemporaryDirectory() as work:
        is_fast = compare_pulls(members, Path(work), args.rounds)
        is_small = compare_disk(members[: args.disk_entries], Path(work), args.disk_images)
    sys.exit(0 if is_fast and is_small else 1)


if __name__ == "__main__":
    main()
