"""A request hashes as it did in the release, or a retry of it would be charged again.

The requests are in the manifests. Each optional feature pins its own in its test_upgrade.py.
"""

import pytest

FINGERPRINTS = {
    "run": "7ca24a97b9ce032c0cf9f9586ff532190fae56559aa7d1bd8f60ae8bb039cdb5",
    "run_stdin": "65e8720744c93248df3fb226fa6043ec8c10edeadacdcc66239dca14c9e38663",
    "run_files": "23dcedb659f3011f241b3147fab788b65f66e48228013ed758c54b1d8a4d9220",
    "run_timeout": "50552765455f18a79d312b68923f9d712072b6c448ce9c2ff41fe8c417a8afba",
    "run_everything": "3a2ca1a3e152df82ca87166156c21c1fa13a79a236d5785c9f087fe6baa9beb9",
    "agent": "1e7f343b0d3c89d3f582a79f89ed425308161136561492da2614bd5191bb19c8",
    "agent_private": "ef40136c534b4204bccdca5634950f8a242ed7af4a9e4171f14879c94921099e",
}


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_purchase_has_the_releases_fingerprint(upgraded, name):
    purchase = upgraded.purchases[name]

    assert upgraded.fingerprint_of_repeat(purchase) == purchase["fingerprint"] == FINGERPRINTS[name]


def test_a_top_up_has_the_releases_fingerprint(upgraded):
    """It covers the agent's id, which differs between the two databases."""
    purchase = upgraded.purchases["topup_2"]

    assert upgraded.fingerprint_of_repeat(purchase) == purchase["fingerprint"]
