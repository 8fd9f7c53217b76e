"""The pytest plugin. `pytest suite` and the command line both run the matrix through it."""

import pickle
import sys
from pathlib import Path

import pytest

from suite.core.errors import Stop, UsageError
from suite.planning import options
from suite.sources import PACKAGE, SUITES

_WORKER_RESTARTS = 200


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lowercheck")
    for table in options.GROUPS.values():
        for names, settings in table.items():
            # pytest keeps the short options, and --strict, for itself. Its own --maxfail does the same job.
            if names[-1] not in ("--strict", "--max-fail"):
                group.addoption(names[-1], **settings)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    from suite.plugin.hooks import ControllerHooks
    from suite.plugin.worker import Worker

    if (sent := getattr(config, "workerinput", None)) is not None:
        if "lowercheck" in sent:
            config.pluginmanager.register(Worker.on_xdist(pickle.loads(sent["lowercheck"])))
        return
    driven = any(isinstance(plugin, ControllerHooks) for plugin in config.pluginmanager.get_plugins())
    try:
        if targets := [] if driven or config.option.help else _targets(config):
            from suite.plugin.controller import Controller

            config.option.strict = None
            request = options.request_from(config.option, targets, ["pytest", *config.invocation_params.args])
            jobs = len(config.getoption("tx", []))
            controller = Controller(request, max(jobs, 1), record=not config.option.collectonly)
            config.add_cleanup(controller.close)
            config.pluginmanager.register(ControllerHooks(controller))
    except Stop as stop:
        print(f"lowercheck: {stop}", file=sys.stderr)
        pytest.exit("nothing ran", returncode=stop.exit)
    if driven or targets:
        # xdist deals neighbours in chunks, which would pile the slow pairs on one worker.
        config.option.maxschedchunk = 1
        # It also gives up after a few deaths of workers.
        config.option.maxworkerrestart = getattr(config.option, "maxworkerrestart", None) or _WORKER_RESTARTS


def _targets(config: pytest.Config) -> list[str]:
    """pytest's paths as targets; none where they are ordinary tests."""
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        return []
    targets: list[str] = []
    others = []
    for argument in config.args:
        path = Path(config.invocation_params.dir, argument).resolve()
        if path == PACKAGE:
            targets += [name for name in SUITES if (PACKAGE / name).is_dir()]
        elif path.parent == PACKAGE and path.name in (*SUITES, "node_tests"):
            targets.append(path.name.replace("node_tests", "onnx"))
        elif PACKAGE in path.parents or config.option.flow or config.option.backend:
            targets.append(argument)
        else:
            others.append(argument)
    if targets and others:
        raise UsageError(f"{others[0]} holds ordinary tests. Run them and the suite in two commands.")
    return targets
