import re
import shlex
import tomllib

import yaml

from tests.cluster.helpers import free_port
from tests.deploy.helpers import DEPLOY, LOOPBACK, check_commands

COMPOSE = yaml.safe_load((DEPLOY / "docker/compose.yaml").read_text())


def test_the_commands_fit_a_model(start, folder):
    address = f"127.0.0.1:{free_port()}"
    commands = [
        COMPOSE["services"][name]["command"]
        .replace("scheduler:8786", address)
        .replace("eth0", LOOPBACK)
        for name in ("scheduler", "worker", "fit")
    ]
    check_commands(start, folder, *map(shlex.split, commands))


def test_nothing_is_published():
    assert COMPOSE["networks"] == {"default": {"internal": True}}
    for service in COMPOSE["services"].values():
        assert not {"ports", "network_mode", "networks"} & set(service)


def test_the_image_gets_what_the_build_needs():
    text, root = (DEPLOY / "docker/Dockerfile").read_text(), DEPLOY.parent
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    copied = {
        name for names in re.findall(r"^COPY (.+) \S+$", text, re.M) for name in names.split()
    }
    assert copied == {
        "pyproject.toml",
        "dsgp",
        project["readme"],
        *project.get("license-files", []),
    }
    admitted = (DEPLOY / "docker/Dockerfile.dockerignore").read_text().split()
    assert {f"!{name}" for name in copied} <= set(admitted)
    extras = re.search(r"/src\[(.+)\]", text)[1].split(",")
    assert set(extras) <= set(project["optional-dependencies"])
