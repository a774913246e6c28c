import copy
from importlib.metadata import files

import jsonschema
import pytest
import yaml

from tests.cluster.helpers import free_port
from tests.deploy.helpers import DEPLOY, check_commands

JOB, POLICY = yaml.safe_load_all((DEPLOY / "kubernetes/job.yaml").read_text())
CLUSTER = JOB["spec"]["cluster"]["spec"]


def strict(schema):
    """The schema, refusing keys that it does not name: Kubernetes would drop them in silence."""
    if "properties" in schema:
        inner = {name: strict(part) for name, part in schema["properties"].items()}
        schema = {"additionalProperties": False} | schema | {"properties": inner}
    return schema | ({"items": strict(schema["items"])} if "items" in schema else {})


def test_the_job_meets_its_crd():
    (path,) = (file for file in files("dask-kubernetes") if file.match("crds/daskjob.yaml"))
    crd = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = crd["versions"]
    assert JOB["apiVersion"] == f"{crd['group']}/{version['name']}"
    assert JOB["kind"] == crd["names"]["kind"]
    schema = strict(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    validator = jsonschema.Draft4Validator(schema)
    validator.validate(JOB["spec"])

    misspelt = copy.deepcopy(JOB["spec"])
    misspelt["cluster"]["spec"]["worker"]["spec"]["containers"][0]["resources"]["limit"] = {}
    with pytest.raises(jsonschema.ValidationError, match="'limit' was unexpected"):
        validator.validate(misspelt)


def test_only_the_jobs_own_pods_get_in():
    own = {"dask.org/cluster-name": JOB["metadata"]["name"]}
    service = CLUSTER["scheduler"]["service"]
    assert service["type"] == "ClusterIP"
    assert service["selector"] == own | {"dask.org/component": "scheduler"}
    assert POLICY["spec"] == {
        "podSelector": {"matchLabels": own},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {"matchLabels": own}}]}],
    }


def test_the_commands_fit_a_model(start, folder):
    port = free_port()
    here = {"$(POD_IP)": "127.0.0.1", "$(DASK_WORKER_NAME)": "first", "8786": port}
    commands = [
        [here.get(word, word) for word in pod["spec"]["containers"][0]["command"]]
        for pod in (CLUSTER["scheduler"], CLUSTER["worker"], JOB["spec"]["job"])
    ]
    address = {"DASK_SCHEDULER_ADDRESS": f"tcp://127.0.0.1:{port}"}
    check_commands(start, folder, *commands, env=address)
