"""The pytest plugin. `pytest suite` and the command line both run their pairs through it.

The *controller* is the process that was started: it plans the run and records the results. Each *worker*
takes one pair at a time and has a child run it. With one job, the controller is its own worker.
"""

import pickle
from pathlib import Path

import pytest

from suite.core.errors import Stop, UsageError, print_error
from suite.planning import options
from suite.sources import PACKAGE, SUITES

# xdist gives up after a few deaths of workers, which a long run on a crowded machine can reach.
_WORKER_RESTARTS = 200
# pytest has its own --strict, and its own --maxfail does the job of --max-fail.
_NOT_UNDER_PYTEST = ("--strict", "--max-fail")
# The suite that each folder of this package stands for, where pytest is given that folder.
_SUITE_OF_FOLDER = {name: name for name in SUITES} | {"node_tests": "onnx"}


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add a run's options to pytest, by their long names only, since pytest keeps the short ones."""
    group = parser.getgroup("lowercheck")
    for table in options.GROUPS.values():
        for (*_, long_name), keywords in table.items():
            if long_name not in _NOT_UNDER_PYTEST:
                group.addoption(long_name, **keywords)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Make this process a worker or a controller, or leave it alone if it runs ordinary tests."""
    from suite.plugin.hooks import PLAN_KEY, ControllerHooks
    from suite.plugin.worker import Worker

    # Only a worker of xdist has this attribute.
    worker_input = getattr(config, "workerinput", None)
    if worker_input is not None:
        if PLAN_KEY in worker_input:
            config.pluginmanager.register(Worker.on_xdist(pickle.loads(worker_input[PLAN_KEY])))
        return

    # The command line makes its controller before it starts pytest.
    has_controller = any(isinstance(plugin, ControllerHooks) for plugin in config.pluginmanager.get_plugins())
    if not has_controller and not config.option.help:
        has_controller = _start_controller_if_asked(config)
    if has_controller:
        # xdist deals neighbours in chunks, which would pile the slow pairs on one worker.
        config.option.maxschedchunk = 1
        config.option.maxworkerrestart = getattr(config.option, "maxworkerrestart", None) or _WORKER_RESTARTS


def _start_controller_if_asked(config: pytest.Config) -> bool:
    """Plan a run if pytest's arguments are targets, and return whether they were."""
    try:
        targets = _targets_among_arguments(config)
        if targets:
            _start_controller(config, targets)
    except Stop as stop:
        print_error(stop)
        pytest.exit("nothing ran", returncode=stop.exit)
    return bool(targets)


def _start_controller(config: pytest.Config, targets: list[str]) -> None:
    from suite.plugin.controller import Controller
    from suite.plugin.hooks import ControllerHooks

    # pytest's own --strict must not be taken for ours.
    config.option.strict = None
    request = options.request_from(config.option, targets, ["pytest", *config.invocation_params.args])
    xdist_workers = len(config.getoption("tx", []))
    controller = Controller(request, max(xdist_workers, 1), record=not config.option.collectonly)
    config.add_cleanup(controller.close)
    config.pluginmanager.register(ControllerHooks(controller))


def _targets_among_arguments(config: pytest.Config) -> list[str]:
    """Return the targets that pytest's paths stand for, which is none if they are ordinary tests."""
    if config.args_source is not pytest.Config.ArgsSource.ARGS:
        return []
    targets: list[str] = []
    ordinary_tests = []
    for argument in config.args:
        path = Path(config.invocation_params.dir, argument).resolve()
        if path == PACKAGE:
            targets += [name for name in SUITES if (PACKAGE / name).is_dir()]
        elif path.parent == PACKAGE and path.name in _SUITE_OF_FOLDER:
            targets.append(_SUITE_OF_FOLDER[path.name])
        elif PACKAGE in path.parents or config.option.flow or config.option.backend:
            targets.append(argument)
        else:
            ordinary_tests.append(argument)
    if targets and ordinary_tests:
        raise UsageError(f"{ordinary_tests[0]} holds ordinary tests. Run them and the suite in two commands.")
    return targets
