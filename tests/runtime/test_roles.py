"""`shardline run ROLE`: what its health port says through its life."""

import signal
import subprocess
import urllib.error
import urllib.request

from shardline.runtime.ports import free_port
from tests.support.dev_runtime import SHARDLINE, clean_environment
from tests.support.waiting import until_sync


def ask(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
    except OSError:
        return None, ""


def test_a_gateway_is_ready_then_stopping_and_keeps_metrics_from_bots(
    kafka, redis_url, prefix, tmp_path
):
    port = free_port()
    ops = free_port(besides=[port])
    config = tmp_path / "shardline.toml"
    config.write_text(
        f'kafka = "{kafka}"\nredis = "{redis_url}"\ntopic_prefix = "{prefix}"\n'
        f'database = "sqlite:///{tmp_path}/registry.sqlite"\n'
        f'chat_url = "http://127.0.0.1:{port}"\nchat_secret = "{"s" * 16}"\n'
        f'gateway_url = "ws://127.0.0.1:{port}/gateway"\nport = {port}\nops_port = {ops}\n'
        "stop_notice = 5\n"
    )
    command = [*SHARDLINE, "run", "gateway", "--config", config]
    with subprocess.Popen(command, env=clean_environment()) as gateway:
        try:
            until_sync(lambda: ask(ops, "/readyz") == (200, "ready\n"), 120)
            for store in ("kafka", "redis", "registry"):
                line = f'shardline_store_up{{store="{store}"}} 1.0'
                until_sync(lambda line=line: line in ask(ops, "/metrics")[1], what=line)
            assert ask(port, "/metrics")[0] == 404
            gateway.send_signal(signal.SIGTERM)
            until_sync(lambda: ask(ops, "/readyz") == (503, "stopping\n"))
            assert gateway.wait(60) == 0
        finally:
            gateway.kill()
