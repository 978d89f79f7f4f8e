"""The checks of scripts/check-deploy that must read YAML or JSON. Run from the project's root."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import kubernetes_validate
import yaml

KUBERNETES = Path("deploy/kubernetes")
KUBERNETES_VERSIONS = ["1.30", "1.37"]


def require(condition, problem):
    if not condition:
        sys.exit(f"error: {problem}")


def load(path):
    return yaml.safe_load(Path(path).read_text())


def alerts():
    """promtool does not mind an alert that has no test."""
    tests = load("deploy/prometheus/alerts.test.yml")["tests"]
    firing = [str(check["exp_samples"]) for test in tests for check in test["promql_expr_test"]]
    require("[]" in firing, "no test expects every alert to be quiet")
    for group in load("deploy/prometheus/alerts.yml")["groups"]:
        for rule in group["rules"]:
            name = rule["alert"]
            require(any(f'alertname="{name}"' in it for it in firing), f"no test sees {name} fire")
            require({"summary", "description"} <= rule["annotations"].keys(), f"{name} lacks a summary or a description")
            require(f"`{name}`" in Path("docs/deployment.md").read_text(), f"docs/deployment.md lacks {name}")


def dashboard(scratch):
    """promtool parses each query, as a recording rule."""
    rules = []
    for panel in json.loads(Path("deploy/grafana/dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"].replace("$__rate_interval", "1m")
            require('job="$job"' in query, f"a query of {panel['title']} is not limited to the job")
            require("$" not in query.replace('"$job"', ""), f"a query of {panel['title']} has an unknown variable")
            rules.append({"record": f"panel_{panel['id']}_{target['refId']}", "expr": query})
    require(rules, "the dashboard has no query")
    path = scratch / "dashboard.yml"
    path.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    parsed = subprocess.run(["promtool", "check", "rules", path], check=False)
    require(parsed.returncode == 0, "a query of the dashboard is invalid")
    for path in Path("deploy/grafana/provisioning").rglob("*.yml"):
        require(load(path)["apiVersion"] == 1, f"{path} is not a provisioning file")


def manifests():
    """The validator's own command only warns of a kind or a version that it does not know."""
    listed = load(KUBERNETES / "kustomization.yaml")["resources"]
    present = {path.name for path in KUBERNETES.glob("*.yaml")} - {"kustomization.yaml"}
    require(set(listed) == present, f"the kustomization and its folder differ in {present ^ set(listed)}")
    for name in listed:
        for version in KUBERNETES_VERSIONS:
            try:
                kubernetes_validate.validate(load(KUBERNETES / name), version, strict=True)
            except (kubernetes_validate.ValidationError, kubernetes_validate.SchemaNotFoundError) as error:
                require(False, f"{name}, on Kubernetes {version}: {error.message}")


def compose():
    """What the schema cannot know."""
    services = load("docker-compose.yml")["services"]
    stages = re.findall(r"^FROM \S+ AS (\S+)$", Path("Dockerfile").read_text(), re.MULTILINE)
    require(stages[-1] == "antifraude", "antifraude is not the Dockerfile's default target")
    for name, service in services.items():
        require("image" in service or service["build"]["target"] in stages, f"the Dockerfile has no target for {name}")
        for port in service.get("ports", []):
            require(port.startswith("127.0.0.1:"), f"{name} publishes {port} beyond loopback")
        for volume in service.get("volumes", []):
            require(not volume.startswith(".") or Path(volume.split(":")[0]).exists(), f"{name} mounts a missing {volume}")
        for other in service.get("depends_on", []):
            require(other in services, f"{name} depends on an unknown {other}")


def pod_settings(scratch):
    """With a made-up file in the place of each secret."""
    (generator,) = load(KUBERNETES / "kustomization.yaml")["configMapGenerator"]
    lines = [line for name in generator["envs"] for line in (KUBERNETES / name).read_text().splitlines()]
    variables = dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
    (container,) = load(KUBERNETES / "statefulset.yaml")["spec"]["template"]["spec"]["containers"]
    variables |= {it["name"]: it["value"] for it in container.get("env", [])}
    (secrets,) = (Path(it["mountPath"]) for it in container["volumeMounts"] if it["name"] == "secrets")
    secret = scratch / "secret"
    secret.write_text("8f3a1c9e5b7d2046e1a9c3f5b7d90e24\n")
    for name in [name for name in variables if name.endswith("_FILE")]:
        require(Path(variables[name]).parent == secrets, f"{name} is not in {secrets}")
        variables[name] = secret
    return variables


def settings(antifraude, scratch):
    """Given the partitions, `plan` reads every setting and opens no connection."""
    image = dict(re.findall(r"(ANTIFRAUDE_\w+)=(\S+)", Path("Dockerfile").read_text()))
    in_compose = {name: str(value) for name, value in load("docker-compose.yml")["services"]["antifraude"]["environment"].items()}
    for place, variables in [("docker-compose.yml", in_compose), (KUBERNETES, pod_settings(scratch))]:
        for name in variables:
            require(name.startswith("ANTIFRAUDE_"), f"antifraude would not read {name} in {place}")
        command = [antifraude, "plan", "--partitions", "3"]
        plan = subprocess.run(command, env=image | variables, stdout=subprocess.DEVNULL, check=False)
        require(plan.returncode == 0, f"antifraude refuses the settings of {place}")


def outbox(relay):
    """`schema` reads every setting and opens no connection."""
    variables = load("docker-compose.yml")["services"]["outbox-relay"]["environment"]
    schema = subprocess.run([relay, "schema"], env=variables, stdout=subprocess.PIPE, text=True, check=False)
    require(schema.returncode == 0, "outbox-relay refuses the settings of docker-compose.yml")
    path = Path("deploy/postgres/outbox.sql")
    require(schema.stdout == path.read_text(), f"{path} is stale: write `outbox-relay schema` to it")


def main(antifraude):
    with tempfile.TemporaryDirectory() as scratch:
        alerts()
        dashboard(Path(scratch))
        manifests()
        compose()
        settings(antifraude, Path(scratch))
        outbox(Path(antifraude).with_name("outbox-relay"))
    print("The alerts, the dashboard, the manifests, the compose file and their settings are in order.")


if __name__ == "__main__":
    main(*sys.argv[1:])
