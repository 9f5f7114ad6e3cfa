"""Checks that every public page must pass."""

import re

FAUCET = "https://faucet.circle.com"  # The one link to another site. No test follows it.


async def read(service, path):
    return (await service.http.get(path)).raise_for_status().text


async def check_policy_and_links(service, paths):
    """Each page has a strict content policy and no broken link. Returns the links."""
    links = set()
    for path in paths:
        reply = await service.http.get(path)
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert set(re.findall(r" ([^ ;]+)(?=;|$)", policy)) == {"'none'", "'self'"}
        found = re.findall(r'<(?:a|link|img|script) [^>]*(?:href|src)="([^"]+)"', reply.text)
        links |= {path + link if link.startswith("#") else link for link in found}
    for link in links - {FAUCET}:
        path, _, anchor = link.partition("#")
        assert path.startswith("/")
        assert not anchor or f'id="{anchor}"' in await read(service, path), link
        assert anchor or (await service.http.get(path)).status_code == 200, link
    return links
