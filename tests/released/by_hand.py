"""A service that is wired from released names alone, as the release wired its own."""

from contextlib import AsyncExitStack, asynccontextmanager

from tests.released.manifest import old
from tests.support.services import Service, on_chain


async def _plain(service, _stack, routes):
    return old("api.edge:application")(routes + front(service, None))


def front(it, feed):
    return old("server.front:front")(it.settings, it.till, it.engine, it.offers, it.monitor, feed)


@asynccontextmanager
async def wired_by_hand(chain, walls, folder, application=_plain, **settings):
    """Yields a Service that also has the parts. `application` finishes the wiring."""
    it = Service(chain, on_chain(chain, folder, pool_mib=32, **settings))
    settings, parts = it.settings, old("server.parts")

    @asynccontextmanager
    async def opening():
        async with AsyncExitStack() as stack:
            it.rail = rail = await stack.enter_async_context(parts.rail(settings))
            it.engine = await stack.enter_async_context(parts.engine(settings, walls=walls))
            it.gate = old("payments.gate:Gate")(rail.ledger, settings.settle_seconds)
            agents = old("agents.registry:Agents")(rail.ledger.database)
            it.till = old("api.till:Till")(it.gate, rail, agents, behind_fly=False)
            it.offers = old("api.offers:Offers")(settings)
            it.monitor = old("health.monitor:Monitor")(it.engine, it.gate, rail, settings.prices)
            await it.monitor.check()
            metrics = old("health.metrics:Metrics")(it.engine, rail.ledger.database)
            routes = [
                *old("api.execute:routes")(till=it.till, engine=it.engine, offers=it.offers),
                *old("api.agents:routes")(it.till, it.offers),
                *old("api.health:routes")(it.monitor, metrics, None),
            ]
            served = old("api.edge:Edge")(await application(it, stack, routes))
            yield old("server.listener:Site")(served, it.gate.drain)

    async with old("server.listener:listening")(settings, opening()), it.http:
        yield it
