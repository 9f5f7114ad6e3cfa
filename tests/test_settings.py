import re
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.settings import PREFIX, Settings, SettingsError, read_settings
from tests.support.messages import names
from tollbox.contract.money import atomic, dollars

ROOT = Path(__file__).parents[1]
VARIABLES = {PREFIX + each.encode_name.upper(): each for each in msgspec.structs.fields(Settings)}


def message(environment):
    with pytest.raises(SettingsError) as raised:
        read_settings(environment)
    return str(raised.value)


@pytest.mark.parametrize(
    ("variable", "fix"),
    [
        ("TOLLBOX_PAYTO", "TOLLBOX_PAY_TO"),
        ("tollbox_port", "TOLLBOX_PORT"),
        ("TOLLBOX_COLOUR_OF_THE_SKY", "docs/settings.md"),
    ],
)
def test_an_unknown_setting_is_named_with_its_fix(variable, fix):
    assert names(message({variable: "1"}), f"{variable} {fix}")


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("PORT", "70000", "1 65535"),
        ("NETWORK", "mainnet", "base-sepolia"),
        ("SLOTS", "0", "1"),
        ("SETTLE_SECONDS", "nan", "0"),
        ("PAY_TO", "0x1234", "0x 40"),
        ("RPC_URL", "node.example", "http(s)://"),
        ("FACILITATOR_URL", "https://pay.example:https", "http(s)://"),
        ("DATABASE_URL", "mysql://user:hunter2@db/x", "postgresql://"),
        ("DATABASE_URL", "postgresql://user:hunter2@db:port/x", "postgresql://"),
        ("RELAYER_KEY", "ab" * 31, "key"),
        ("RELAYER_KEY", "00" * 32, "key"),
        ("WALLET_KEY", "ff" * 32, "key"),
        ("API_KEY", "tbx_one\ntbx_two", "line"),
        ("PRICES", "free", "dollars"),
        ("PRICES", "0.0000001", "dollars"),
        ("PRICES", "1,50", "tier"),
    ],
)
def test_a_wrong_value_is_refused_with_what_is_allowed_and_never_echoed(name, value, allowed):
    said = message({PREFIX + name: value})

    assert names(said, f"{PREFIX}{name} {allowed}")
    assert len(value) < 4 or value not in said


@given(st.sampled_from(sorted(VARIABLES)), st.text(st.characters(min_codepoint=1, codec="utf-8")))
def test_any_value_is_taken_or_refused_by_name(variable, value):
    try:
        read_settings({variable: value})
    except SettingsError as error:
        said = str(error)
    else:
        return
    assert names(said, variable)


def test_values_may_come_from_a_file_saved_on_windows():
    settings = read_settings({"TOLLBOX_PORT": "8080\r", "TOLLBOX_NETWORK": " Base\r"})

    assert (settings.port, settings.network) == (8080, "base")


def test_a_byte_order_mark_is_no_part_of_a_name_or_a_value():
    settings = read_settings({"\ufeffTOLLBOX_PORT": "8080\r", "TOLLBOX_DATA_DIR": "\ufeff/data\r"})

    assert (settings.port, settings.data_dir) == (8080, Path("/data"))


@pytest.mark.parametrize("written", ['"%s"', "'%s'\r", '"%s', "\u201c%s\u201d", "%s # ours"])
def test_quotes_or_a_comment_that_an_env_file_kept_are_refused_for_every_setting(written):
    for variable in VARIABLES:
        said = message({variable: written % "hunter2"})

        assert said.startswith(variable)
        assert "quotes" in said
        assert "hunter2" not in said


@pytest.mark.parametrize("service", ["TOLLBOX", "TOLLBOX_DB", "TOLLBOX_API_2", "TOLLBOX_PORT"])
def test_the_variables_that_kubernetes_sets_for_a_service_are_passed_over(service):
    linked = {"SERVICE_HOST": "10.0.0.11", "SERVICE_PORT": "80", "SERVICE_PORT_HTTP_ALT": "80"}
    for protocol in ("tcp", "udp", "sctp"):
        link, port = f"{protocol}://10.0.0.11:80", f"PORT_80_{protocol.upper()}"
        linked |= {"PORT": link, port: link, f"{port}_PROTO": protocol}
        linked |= {f"{port}_PORT": "80", f"{port}_ADDR": "10.0.0.11"}
        environment = {f"{service}_{name}": value for name, value in linked.items()}

        assert read_settings(environment).port == 3000
        assert read_settings(environment | {"TOLLBOX_PORT": "8080"}).port == 8080
    assert "TOLLBOX_DB_PORT" in message({"TOLLBOX_DB_PORT": "5432"})


def test_the_buyers_server_is_not_the_url_that_a_server_gives_out():
    settings = read_settings({"TOLLBOX_URL": "https://a.example"})

    assert (settings.server_url, settings.url) == ("https://a.example", "http://localhost:3000")


def test_an_option_beats_a_variable_and_an_empty_one_is_not_given():
    assert read_settings({"TOLLBOX_PORT": "1"}, port=2).port == 2
    assert read_settings({"TOLLBOX_PORT": "1"}, port=None).port == 1
    assert read_settings({"TOLLBOX_PORT": ""}).port == 3000


@pytest.mark.parametrize(
    ("text", "basic", "premium"),
    [
        ("", 20_000, 20_000),
        ("$0.03", 30_000, 30_000),
        ("Premium=0.05", 20_000, 50_000),
        ("0.01, premium = 1", 10_000, 1_000_000),
    ],
)
def test_prices_are_set_for_all_tiers_or_by_name(text, basic, premium):
    prices = read_settings({"TOLLBOX_PRICES": text}).prices

    assert (prices["basic"], prices["premium"]) == (basic, premium)


@given(st.integers(1, 10**15 - 1))
def test_no_unit_is_lost_in_writing_dollars(units):
    assert atomic(dollars(units)) == units


def test_settings_do_not_print_their_keys():
    assert "ab" * 32 not in repr(read_settings({"TOLLBOX_RELAYER_KEY": "ab" * 32}))


def test_the_manual_lists_every_setting_with_its_default():
    page = (ROOT / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `(TOLLBOX_\w+)` \| (.*?) ?\|", page, re.MULTILINE))

    assert listed.keys() == VARIABLES.keys()
    for variable, setting in VARIABLES.items():
        if setting.default is not msgspec.NODEFAULT and setting.default not in (None, ""):
            default = setting.default
            written = f"{Decimal(str(default)):f}" if isinstance(default, float) else str(default)
            assert listed[variable] == f"`{written.lower()}`", variable
