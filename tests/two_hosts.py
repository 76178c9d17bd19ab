"""`ray up cluster-own.yaml`, a job of each recipe, and `ray down`, on two hosts made of namespaces.

    sudo .venv/bin/python -m tests.two_hosts

It needs Linux, root, iproute2, rsync and an SSH server. Each host has its own network, processes, home and /tmp, and
cannot see the checkout or the other's files. The hosts have no route out, so their pip finds the project's
dependencies already there, in a copy of this environment.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import yaml

import rejoinder
from tests import toys

ROOT = Path(__file__).parents[1]
ADDRESSES = {"laptop": "10.213.0.1", "head": "10.213.0.2", "worker": "10.213.0.3"}
HOME = "/mnt"
NAMESPACES = {host: f"rejoinder-{os.getpid()}-{host}" for host in ADDRESSES}


def shell(line):
    subprocess.run(["bash", "-ec", line], check=True)


def make_network(cleanup):
    """The bridge is inside the laptop's namespace, so the real machine's network is not touched."""
    switch = NAMESPACES["laptop"]
    for host, name in NAMESPACES.items():
        shell(f"ip netns add {name}; ip -n {name} link set lo up")
        cleanup.callback(shell, f"ip netns delete {name}")
        if host == "laptop":
            shell(f"ip -n {name} link add lan type bridge")
        else:
            shell(f"ip -n {switch} link add {host} type veth peer name lan netns {name}")
            shell(f"ip -n {switch} link set {host} master lan up")
        shell(f"ip -n {name} address add {ADDRESSES[host]}/24 dev lan; ip -n {name} link set lan up")


def start_host(host, work, cleanup):
    home = work / host
    environment = home / "rejoinder-env"
    shell(f"mkdir -p {home}/libraries; {sys.executable} -m venv --without-pip {environment}")
    next(environment.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text(f"{HOME}/libraries\n")
    for name, module in {"pip": "pip", "ray": "ray.scripts.scripts"}.items():
        (environment / "bin" / name).write_text(f'#!/bin/sh\nexec {HOME}/rejoinder-env/bin/python -m {module} "$@"\n')
        (environment / "bin" / name).chmod(0o755)
    (home / ".bashrc").write_text("export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 HF_HUB_OFFLINE=1\n")
    (home / "passwd").write_text(Path("/etc/passwd").read_text().replace(":/root:", f":{HOME}:"))
    (home / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items()))
    shutil.copy(work / "key", home / "host_key")
    shutil.copy(work / "key.pub", home / "authorized_keys")
    boot = f"""
        hostname {host}; mount --bind {home} {HOME}; mount --bind {sysconfig.get_path("purelib")} {HOME}/libraries
        mount --bind {HOME}/passwd /etc/passwd; mount --bind {HOME}/hosts /etc/hosts; cd {HOME}
        for folder in {ROOT} /tmp /run /dev/shm; do mkdir -p $folder; mount -t tmpfs tmpfs $folder; done
        mkdir /run/sshd
        {shutil.which("sshd")} -D -f /dev/null -h {HOME}/host_key -o StrictModes=no -o UsePAM=yes \
            -o AuthorizedKeysFile={HOME}/authorized_keys -o PasswordAuthentication=no & wait
    """
    isolated = ["ip", "netns", "exec", NAMESPACES[host], "unshare", "--pid", "--uts", "--mount-proc", "--kill-child"]
    process = subprocess.Popen([*isolated, "bash", "-ec", boot])
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)


def listeners(host):
    table = subprocess.check_output(["ip", "netns", "exec", NAMESPACES[host], "ss", "-Hltn"], text=True)
    return {line.split()[3] for line in table.splitlines()}


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(2)


def main(work, cleanup):
    shell(f"ssh-keygen -q -t ed25519 -N '' -f {work}/key; mkdir {work}/laptop")
    make_network(cleanup)
    for host in ("head", "worker"):
        start_host(host, work, cleanup)
    config = yaml.safe_load((ROOT / "cluster-own.yaml").read_text())
    config["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["worker"]]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(work / "key")}
    (file := work / "cluster-own.yaml").write_text(yaml.safe_dump(config))
    laptop = os.environ | {
        "HOME": str(work / "laptop"),
        "RAY_TMPDIR": str(work / "laptop"),
        "RAY_USAGE_STATS_ENABLED": "0",
    }

    def ray(verb, *arguments):
        print("$", shlex.join(["ray", verb, file.name, *arguments]), flush=True)
        line = [
            "ip",
            "netns",
            "exec",
            NAMESPACES["laptop"],
            str(Path(sys.executable).with_name("ray")),
            verb,
            str(file),
        ]
        done = subprocess.run(
            [*line, *arguments], cwd=ROOT, env=laptop, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    ray("up", "--yes", "--no-config-cache")
    wait_for(lambda: len(listeners("worker")) > 3, "Ray on the worker", 100)
    assert "127.0.0.1:8265" in listeners("head"), "The dashboard must listen on loopback."
    no_token = "import urllib.request as r; r.urlopen('http://127.0.0.1:8265/api/jobs/')"
    refused = subprocess.run(
        ["ip", "netns", "exec", NAMESPACES["head"], sys.executable, "-c", no_token], capture_output=True
    )
    assert b"401" in refused.stderr, "The dashboard must ask for the token."

    for recipe, make in {"semidqg": toys.semidqg_settings, "weasul": toys.weasul_settings}.items():
        (inputs := work / "laptop" / recipe).mkdir()
        (inputs / "settings.yaml").write_text(settings := yaml.safe_dump(make(inputs)))
        rejoinder.train(inputs / "settings.yaml", out=work / f"{recipe}-local", local=True)
        (inputs / "settings.yaml").write_text(settings.replace(str(inputs), f"{HOME}/{recipe}"))
        ray("rsync-up", f"{inputs}/", f"~/{recipe}/")
        job = f"rejoinder train ~/{recipe}/settings.yaml --address auto --out ~/runs/{recipe}"
        ray("exec", f"ray job submit --no-wait --submission-id {recipe} -- {job}")
        on_worker = set()

        def finished(recipe=recipe, on_worker=on_worker):
            for pid in subprocess.check_output(["ip", "netns", "pids", NAMESPACES["worker"]], text=True).split():
                title = subprocess.run(["ps", "-o", "args=", "-p", pid], capture_output=True, text=True).stdout
                on_worker.update(name for name in ("Sampler", "RewardActor", "TextLearner") if name in title)
            return (work / "head/runs" / recipe / "model").exists()

        try:
            wait_for(finished, f"the {recipe} job")
        finally:
            print(ray("exec", f"ray job logs {recipe}")[-700:])
        ray("rsync-down", f"~/runs/{recipe}/", f"{work}/{recipe}-fetched/")
        assert on_worker, "No actor ran on the second host."
        assert toys.same_run(work / f"{recipe}-fetched", work / f"{recipe}-local")
        print(
            f"{recipe}: the fetched model equals the --local one. On the second host: {', '.join(sorted(on_worker))}."
        )

    ray("down", "--yes")
    for host in ("head", "worker"):
        wait_for(
            lambda host=host: all(address.endswith(":22") for address in listeners(host)), f"Ray to leave {host}", 150
        )
    print("Ray is down on both hosts.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        main(Path(folder), stack)
