"""A workspace's command loses no line that it has printed."""


async def test_a_childs_line_outlasts_its_crash(local):
    reply = await local.exec("""perl -e 'print "one\\n"; kill 9, $$'; echo two""")

    assert reply.json()["stdout"] == "one\ntwo\n"
