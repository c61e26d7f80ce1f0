"""`make spark`: the commands of docs/spark.md, with a local Spark that listens only on loopback."""

import os
import shlex
from pathlib import Path

import fmserve
from tests.manual import blocks, run_script
from tests.servers import Server
from tests.support import ROOT, need_program, run_fmserve

LOCAL = (
    "--master local[2] --conf spark.driver.bindAddress=127.0.0.1 --conf spark.driver.host=127.0.0.1 "
    "--conf spark.ui.enabled=false"
)


def test_the_manual_goes_from_a_joined_log_through_spark_to_a_live_model(tmp_path):
    programs = need_program(ROOT / ".venv-spark/bin/spark-submit", "make .venv-spark/installed")
    path = shlex.quote(f"{Path(programs).parent}:{os.environ['PATH']}")
    spark_submit = f'spark-submit() {{ PATH={path} SPARK_LOCAL_IP=127.0.0.1 command spark-submit {LOCAL} "$@"; }}\n'
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_fmserve("demo", cwd=tmp_path)
    script = "".join(blocks(ROOT / "docs/spark.md", "sh")[1:])
    with Server(tmp_path / "model_store", "--log-dir", tmp_path / "predictions") as server:
        run_fmserve("demo-traffic", "--events", "events", "--url", server.url, cwd=tmp_path)
        run_script(spark_submit + script.replace("demo-traffic", f"demo-traffic --url {server.url}"), tmp_path)
        imported, live = (fmserve.Model.load(tmp_path / name) for name in ("spark.fm", "model_store"))
        assert (live.family.name, live.about["original"]) == ("hashed", imported.version)
        assert server.reload() == live.version
        row = {"occupation": "student", "ad": "disney"}
        assert server.predict(features=row)["p_click"] == live.predict(row).tolist()
    assert fmserve.evaluate(imported, tmp_path / "joined.parquet")["auc"] > 0.6
