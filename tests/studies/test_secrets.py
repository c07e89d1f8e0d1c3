"""A secret among the options is shown nowhere."""

from pathlib import Path

import pytest
from fake_runs import fake_run

import jaxdaw
from jaxdaw.settings.redaction import redacted, redacted_message

SECRET = "hunter2"


@pytest.mark.parametrize(
    "options",
    [
        *({name: SECRET} for name in ("api_key", "apiKey", "APIKEY", "key", "HF_TOKEN", "PGPASSWORD", "client-secret")),
        {"login": {"user": "me", "pwd": SECRET}},
        {"auth": ["me", SECRET]},
        {"credentials": {"id": SECRET}},
        {"servers": [{"tokens": [SECRET]}]},
        {"headers": {"X-Api-Key": SECRET}},
        {"headers": [["Authorization", f"Basic {SECRET}"]]},
        {"header": f"Authorization: Basic {SECRET}"},
        {"url": f"postgres://me:p@/{SECRET}@host/db"},
        {"url": f"https://{SECRET}@host"},
        {"url": f"me:{SECRET}@host"},
        {"url": f"https://host/?a=1&access_token={SECRET}&b=2"},
        {"dsn": f"Server=host;Pwd={{a;{SECRET}}}"},
        {"body": f'{{"password": "a {SECRET}"}}'},
        {"command": ["sim", "--token", SECRET]},
        {"command": f"sim --token {SECRET}"},
        {"model": f"sk-{SECRET}0123456789abcdef"},
    ],
    ids=str,
)
def test_secrets_are_hidden(options):
    assert SECRET not in str(redacted(options))
    assert SECRET not in redacted_message(f"Cannot connect with {options}", {"env_options": options})


def test_other_options_are_left_alone():
    options = {"max_tokens": 5, "token_cost": 0.1, "num_keys": 2, "use_key": True, "obs_key": "pixels", "api_key": None}
    options |= {"monkey": "a", "tokenizer": "b", "url": "https://host:80/a?b=1", "env": "keys:Door", "sizes": [1, 2]}
    assert redacted(options) == options
    assert redacted({"pin": 1234, "url": "ftp://me:pw@host/a"}) == {"pin": "***", "url": "ftp://***@host/a"}


def test_runs_that_differ_in_a_secret_stay_apart():
    for name, key in {"a": "one", "b": "two", "c": "one"}.items():
        fake_run(f"runs/{name}", [1], env_options={"token": key})
    ranked = jaxdaw.report("runs", out=None).ranked
    assert {task: len(rows) for task, rows in ranked.items()} == {
        "CartPole-v1 (token=***)": 2,
        "CartPole-v1 (token=***) #2": 1,
    }


def test_no_output_of_a_report_or_a_comparison_has_one(command):
    env = "decision_tasks:Stall"
    for name in ("always", "never"):
        options = {"colour": f"https://me:{SECRET}@host"}
        jaxdaw.baseline(f"decision_tasks:{name}", env, env_options=options, out=f"runs/{name}", episodes=1)
    config = Path("runs/never/config.yaml")
    config.write_text(config.read_text().replace("@host", "@other"))
    Path("scenarios.yaml").write_text(f"Other: {{colour: {{api_key: {SECRET}}}}}")
    commands = [
        "report runs --out out/a.html --csv out/a.csv --figures out",
        "report runs --out out/b.html --csv out/b.csv --scenarios scenarios.yaml --episodes 5",
        "eval runs/always runs/never --episodes 5 --json",
        "eval runs/always --episodes 5 --env-option rent=1",
    ]
    for line in commands:
        status, printed, _ = command(*line.split())
        assert status == 0 and "***" in printed and SECRET not in printed
    for path in Path("out").iterdir():
        assert SECRET not in path.name + path.read_text()
