from app.devnet.anvil import free_port


async def test_the_demo_shows_a_paid_call_and_leaves_an_operators_setup_alone(tollbox, tmp_path):
    elsewhere = f"127.0.0.1:{free_port()}"

    done = await tollbox(
        "demo", database_url=f"postgresql://{elsewhere}/x", facilitator_url=f"http://{elsewhere}"
    )

    assert done.returncode == 0, done.stderr
    assert " backend, because " in done.stderr
    steps = (
        "Balances before: agent $10.00, payee $0.00",
        "402: pay $0.02 in USDC",
        '200: {"output": "6\\n", "success": true',
        "Balances after: agent $9.98, payee $0.02",
    )
    places = [done.stdout.index(step) for step in steps]
    assert places == sorted(places)
    assert list(tmp_path.iterdir()) == []
