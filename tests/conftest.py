import os
import re
import shutil
import signal
from contextlib import ExitStack

import pytest
import torch
from hypothesis import settings

from dddmvc import VoiceConverter
from dddmvc.evaluation.scorers import Scorers
from tests import helpers

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ["WANDB_MODE"] = "disabled"
# One thread, here and in subprocesses, so that rounding does not depend on the number of cores.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it in background jobs.


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return helpers.random_encoder(tmp_path_factory.mktemp("encoder"), width=32, blocks=3)


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory):
    return helpers.random_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="session")
def xls_r(tmp_path_factory):
    """A thin random stand-in with XLS-R's class, width and block layout."""
    return helpers.random_encoder(tmp_path_factory.mktemp("xls-r"), width=1024, blocks=12)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return helpers.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def tiny(tiny_whisper, corpus, tmp_path_factory):
    """Arguments that train every stage of a tiny compact model for a few steps."""
    folder = tmp_path_factory.mktemp("tiny")
    return ["fit", *helpers.tiny_arguments(folder, tiny_whisper, corpus)]


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """The folder of a finished tiny run."""
    run = tmp_path_factory.mktemp("run")
    helpers.dddmvc("train", *tiny, "--output", run)
    return run


@pytest.fixture(scope="session")
def converter():
    return VoiceConverter.from_pretrained(device="cpu")


@pytest.fixture(scope="session")
def scorers(tmp_path_factory):
    return Scorers(cache=tmp_path_factory.mktemp("scores"))


@pytest.fixture
def browser():
    """Opens a Chromium page. Requests to other machines are blocked, and listed in `elsewhere`."""
    with ExitStack() as stack:

        def new_page():
            from playwright.sync_api import sync_playwright

            if not (chromium := shutil.which("chromium")):
                pytest.skip("needs chromium on the PATH")
            page = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium).new_page()
            page.set_default_timeout(120_000)
            page.elsewhere = []
            remote = re.compile(r"^https?://(?!127\.0\.0\.1)")
            page.route(remote, lambda route: page.elsewhere.append(route.request.url) or route.abort())
            return page

        yield new_page
