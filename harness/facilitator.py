"""The x402 SDK's facilitator, which has no server of its own, behind the protocol's routes."""

import json
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from x402 import x402FacilitatorSync
from x402.mechanisms.evm.batch_settlement.facilitator import BatchSettlementEvmFacilitator
from x402.mechanisms.evm.exact.register import register_exact_evm_facilitator
from x402.mechanisms.evm.signers import FacilitatorWeb3Signer
from x402.schemas.helpers import parse_payment_payload, parse_payment_requirements

from app.devnet.anvil import NETWORK


def sdk_on(chain):
    """The SDK's facilitator, and the address that pays its gas."""
    signer = FacilitatorWeb3Signer(secrets.token_hex(32), chain.url)
    chain.give_ether(signer.address)
    sdk = register_exact_evm_facilitator(x402FacilitatorSync(), signer, NETWORK.caip2)
    return sdk.register([NETWORK.caip2], BatchSettlementEvmFacilitator(signer)), signer.address


def arguments(message):
    """Of the SDK's `verify` and `settle`, from a request's body."""
    terms = parse_payment_requirements(message["x402Version"], message["paymentRequirements"])
    return parse_payment_payload(message["paymentPayload"]), terms


class Facilitator(ThreadingHTTPServer):
    """Listens at once, but answers 503 until it is given a chain."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Routes)
        self.url, self.sdk, self.address = f"http://127.0.0.1:{self.server_port}", None, None

    def settle_on(self, chain):
        self.sdk, self.address = sdk_on(chain)


class _Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.sdk is None:
            return self.send_error(503)
        return self._answer({"/supported": self.server.sdk.get_supported}[self.path]())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        act = {"/verify": self.server.sdk.verify, "/settle": self.server.sdk.settle}[self.path]
        self._answer(act(*arguments(message)))

    def _answer(self, model):
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(model.model_dump_json(by_alias=True, exclude_none=True).encode())


@contextmanager
def running():
    with Facilitator() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
