import aiohttp
import pytest


@pytest.fixture
def built(monkeypatch):
    """The requests that aiohttp has built, which a hit through the shortcut doesn't add to."""
    requests, update = [], aiohttp.ClientRequest.update_host

    def counting(request, url):
        requests.append(url)
        update(request, url)

    monkeypatch.setattr(aiohttp.ClientRequest, "update_host", counting)
    return requests
