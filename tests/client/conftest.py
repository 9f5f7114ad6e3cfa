import httpx
import pytest

from tollbox import buyer


class _Hurried:
    monotonic = staticmethod(buyer.time.monotonic)

    def sleep(self, _seconds):
        pass


@pytest.fixture(autouse=True)
def _no_pause_between_tries(monkeypatch):
    monkeypatch.setattr(buyer, "time", _Hurried())


@pytest.fixture
def intercept(monkeypatch):
    """After `intercept(answer)`, `answer(request, forward)` answers each request that pays."""
    real = httpx.HTTPTransport.handle_request

    def install(answer):
        def handle(transport, request):
            def forward():
                (reply := real(transport, request)).read()
                return reply

            pays = request.headers.keys() & {"payment-signature", "authorization"}
            return answer(request, forward) if pays else forward()

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)

    return install
