"""The alert rules, judged by Prometheus's own promtool on what a real service reports."""

import json
import re

from tests.operating.test_admin import ask, scrape
from tests.support.manual import PAGES
from tests.support.process import ROOT, eventually, free_port
from tests.support.programs import output_of, program
from uniform.actors.session.alerts import SEVERITIES

RULES = ROOT / "deploy/prometheus-alerts.yml"


def test_each_alert_has_a_rule_and_is_in_the_manual():
    assert re.findall(r'alert="(\w+)"', RULES.read_text()) == list(SEVERITIES)
    listed = re.findall(r"^\| `(\w+)` \| (critical|warning) \|", PAGES["operating"], re.MULTILINE)
    assert listed == list(SEVERITIES.items())
    output_of(program("promtool"), "check", "rules", "--lint-fatal", RULES)


def test_the_rules_fire_on_a_real_scrape(uniform_server, tmp_path):
    run = uniform_server.run
    assert scrape(uniform_server)("alerts") == 0
    run("CREATE TABLE jobs ({Size: 1})")
    run("RPUSH jobs 'a'")
    worker = {"Table": "jobs", "Url": f"http://127.0.0.1:{free_port()}/", "RetryDelayMs": 600_000}
    run(f"START WORKER PUSH_TO_HTTP courier ({json.dumps(worker)})")
    eventually(lambda: len(run("SHOW ALERTS")) == 2)
    total = scrape(uniform_server)
    assert total("alerts", severity="critical") == 2
    assert total("worker_retry_timestamp_seconds", worker="courier") > 1e9

    page = ask(uniform_server, "/metrics")[1]
    output_of(program("promtool"), "check", "metrics", stdin=page.encode())
    samples = [line.rpartition(" ") for line in page.splitlines() if line.startswith("uniform_al")]
    series = [{"series": name, "values": f"{value}+0x9"} for name, _, value in samples]
    series.append({"series": 'up{job="uniform",instance="q:6480"}', "values": "1 0+0x9"})

    def firing(rule, minute, summary=None, **labels):
        labels["severity"] = "critical"
        found = [{"exp_labels": labels, "exp_annotations": {"summary": summary}}] if summary else []
        return {"alertname": rule, "eval_time": f"{minute}m", "exp_alerts": found}

    stuck = {"alert": "worker_stuck", "kind": "worker", "name": "courier"}
    full = {"alert": "table_full", "kind": "table", "name": "jobs"}
    expected = [
        firing("UniformWorkerStuck", 1),
        firing("UniformWorkerStuck", 3, "Worker courier is delivering nothing.", **stuck),
        firing("UniformTableFull", 3, "Table jobs is full, so pushes are refused.", **full),
        firing("UniformDown", 3, "q:6480 is not answering.", job="uniform", instance="q:6480"),
        firing("UniformDeadLetters", 8),
    ]
    tests = [{"interval": "1m", "input_series": series, "alert_rule_test": expected}]
    (file := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": tests})
    )
    assert "SUCCESS" in output_of(program("promtool"), "test", "rules", file)
