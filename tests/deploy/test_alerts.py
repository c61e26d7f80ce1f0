import re
import subprocess
from dataclasses import replace

import yaml
from prometheus_client.parser import text_string_to_metric_families

from fmserve.catalog.catalog import Catalog
from fmserve.models.model import Model
from fmserve.registry.catalog_publishing import publish_catalog
from fmserve.store import open_store
from fmserve.store.learning import LastRun
from tests.server.stores import put_live
from tests.servers import Server
from tests.support import ROOT, need_program

ALERTS = ROOT / "deploy/alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def test_the_rules_are_valid_and_fire_when_they_should():
    promtool = need_program("promtool", "prometheus")
    for arguments in ["check", "rules", ALERTS], ["test", "rules", ALERTS.with_name("alerts.test.yml")]:
        result = subprocess.run([promtool, *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_tested_and_every_critical_one_is_in_the_guide():
    severities = {rule["alert"]: rule["labels"]["severity"] for rule in RULES if "alert" in rule}
    tested, documented = (
        set(re.findall(r"Fmserve[A-Z]\w+", path.read_text()))
        for path in (ALERTS.with_name("alerts.test.yml"), ROOT / "docs/deploy.md")
    )
    assert tested == severities.keys() >= documented
    assert documented >= {alert for alert, severity in severities.items() if severity == "critical"}


def test_every_series_that_a_rule_selects_is_exported(tmp_path):
    publish_catalog(Catalog.of_records([{"id": "x", "price": "dear"}], "id"), tmp_path)
    put_live(Model.build(0, [1, 1], [[0], [0]], ["ad=a", "price"]), tmp_path)
    with open_store(str(tmp_path)) as store:
        store.record(lambda state: replace(state, last_run=LastRun(1.0)))
    with Server(tmp_path) as server:
        families = text_string_to_metric_families(server.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    expressions = " ".join(rule["expr"] for rule in RULES)
    selectors = re.findall(r"(?<![:\w])(fmserve_\w+)(\{.*?\})?", expressions)
    assert selectors
    for name, matchers in selectors:
        series = [sample.labels for sample in samples if sample.name == name]
        assert series, name
        for label, pattern in re.findall(r'(\w+)(?:=~|!~|=)"(.*?)"', matchers):
            assert any(re.fullmatch(pattern, labels.get(label, "")) for labels in series), (name, label, pattern)
