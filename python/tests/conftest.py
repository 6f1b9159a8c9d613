"""Tests of the installed package, in which eager PyTorch is the judge. scripts/test-python builds it and runs them."""

import logging

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(
    params=["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def device(request):
    return request.param


@pytest.fixture
def log(caplog):
    """Collects what weft logs, with its reports."""
    caplog.set_level(logging.INFO, "weft")
    return lambda level: [x.getMessage() for x in caplog.records if x.name == "weft" and x.levelname == level]
