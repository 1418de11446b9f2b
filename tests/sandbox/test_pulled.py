import secrets

import docker
import pytest
from typer.testing import CliRunner

from tests.envs.swe.conftest import write_records
from tests.envs.swe.test_datasets import RECORD
from tests.sandbox.registry import Registry
from turngym.cli.app import app
from turngym.sandbox import images, pulled, start


@pytest.fixture
def registry(docker_image, keep, monkeypatch):
    """With room for two of its images."""
    monkeypatch.setenv("TURNGYM_IMAGE_GB", "0.0025")
    return keep(Registry())


def present(tags):
    return [tag for tag in tags if images.exists(tag)]


def test_the_least_recently_used_image_is_evicted(registry):
    first, second, third = map(registry.publish, "abc")
    for tag in (first, second, first, third):
        images.describe(tag)
    assert present(registry.tags) == [first, third]


def test_only_images_that_turngym_pulled_are_evicted(registry, api, docker_image, monkeypatch):
    monkeypatch.setenv("TURNGYM_IMAGE_GB", "0.0001")
    by_hand, retagged, ours, last = map(registry.publish, "abcd")
    api.pull(by_hand)
    images.describe(by_hand)
    images.describe(retagged)
    api.remove_image(retagged)
    api.tag(docker_image, retagged)
    images.describe(ours)
    images.describe(last)
    assert present(registry.tags) == [by_hand, retagged, last]


def test_an_image_stays_while_a_container_or_a_snapshot_needs_it(registry, api, monkeypatch):
    monkeypatch.setenv("TURNGYM_IMAGE_GB", "0.0001")
    used, second, third, fourth = map(registry.publish, "abcd")
    container = api.create_container(images.describe(used)["Id"], "none")
    images.describe(second)
    snapshot = api.commit(container, "turngym-test/child", secrets.token_hex(4))
    api.remove_container(container)
    images.describe(third)
    assert present(registry.tags) == [used, third]
    api.remove_image(snapshot["Id"], noprune=True)
    images.describe(fourth)
    assert present(registry.tags) == [fourth]


def test_an_image_that_is_evicted_as_its_sandbox_starts_is_pulled_again(api, docker_image, monkeypatch):
    found = iter([images.describe(docker_image) | {"Id": "sha256:" + "0" * 64}, images.describe(docker_image)])
    monkeypatch.setattr(images, "describe", lambda tag: next(found))
    with start("turngym-test/evicted") as box:
        assert box.run("echo up").output == "up\n"


@pytest.mark.parametrize("budget", ["lots", "0", "-1", "nan"])
def test_a_mistyped_budget_is_named(monkeypatch, budget):
    monkeypatch.setenv("TURNGYM_IMAGE_GB", budget)
    with pytest.raises(ValueError, match="TURNGYM_IMAGE_GB"):
        pulled.budget()


def test_a_data_sets_image_is_pulled_and_run_as_x86(registry, api, docker_image, monkeypatch):
    asked = []

    def noting(method):
        return lambda *arguments, **named: asked.append(named["platform"]) or method(*arguments, **named)

    for name in ("pull", "create_container"):
        monkeypatch.setattr(docker.APIClient, name, noting(getattr(docker.APIClient, name)))
    tag = registry.publish("sweb.eval.x86_64.a", ["arm64", "amd64"])
    assert images.describe(tag)["Architecture"] == "amd64"
    api.remove_image(tag)
    api.tag(docker_image, tag)
    start(tag).close()
    assert asked == ["linux/amd64", f"linux/{api.inspect_image(docker_image)['Architecture']}"]


def test_the_engines_warnings_are_shown(docker_image, monkeypatch):
    create, warning = docker.APIClient.create_container, {"Warnings": ["Limitation discarded."]}
    monkeypatch.setattr(docker.APIClient, "create_container", lambda *given, **named: create(*given, **named) | warning)
    with pytest.warns(UserWarning, match="Docker: Limitation discarded"):
        start(docker_image).close()


def pull_ahead(tmp_path, tags):
    records = [RECORD | {"instance_id": str(n), "image": tag, "test_cmd": "pytest"} for n, tag in enumerate(tags)]
    file = write_records(tmp_path / "a.jsonl", *(record | {"log_parser": "pytest"} for record in records))
    return CliRunner().invoke(app, ["data", "pull-swe", str(file)])


def test_pulling_ahead_evicts_other_images_and_goes_on_after_a_failure(registry, tmp_path):
    old, first, second = map(registry.publish, "abc")
    images.describe(old)
    result = pull_ahead(tmp_path, [first, f"{registry.host}/none", first, second])
    assert result.exit_code == 1 and "2 of 3 images are ready" in result.output and "could not pull" in result.output
    assert present(registry.tags) == [first, second]
    assert pull_ahead(tmp_path, [first, second]).exit_code == 0


def test_pulling_ahead_stops_when_its_own_images_fill_the_budget(registry, tmp_path):
    result = pull_ahead(tmp_path, list(map(registry.publish, "abcd")))
    assert result.exit_code == 1 and "Raise TURNGYM_IMAGE_GB" in result.output
    assert present(registry.tags) == registry.tags[:3]
