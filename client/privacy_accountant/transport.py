"""Where the client connects, and how the connection is secured."""

import ipaddress
import os
import re
from dataclasses import dataclass
from pathlib import Path

import grpc

from privacy_accountant.errors import InvalidSettings

DEFAULT_ADDRESS = "127.0.0.1:50051"
MAX_MESSAGE_BYTES = 256 * 2**20
_KEEPALIVE_MS = 10_000

FilePath = str | os.PathLike[str]

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+))(?::[0-9]+)?")
_CHANNEL_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_metadata_size", 2**20),  # a refusal travels as metadata, and may quote long SQL
    ("grpc.enable_retries", 0),  # this package decides what may be sent twice
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 5000),  # despite its name, the time limit on connecting
    ("grpc.use_local_subchannel_pool", 1),  # a new client does not inherit another's backoff
)


def keepalive_options() -> list[tuple[str, int]]:
    """For both sides: ping a quiet connection, and drop it if no reply comes in as long again."""
    return [
        ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
        ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
        ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),  # no limit, as a query can be quiet for long
    ]


def is_loopback(address: str) -> bool:
    """Whether traffic to `address` stays on this machine. Looks up no name; in doubt, False."""
    if address.startswith("unix:"):
        return True
    match = _HOST_AND_PORT.fullmatch(address)
    if match is None:
        return False
    host = match["ipv6"] or match["host"]
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@dataclass(frozen=True)
class Endpoint:
    address: str
    credentials: grpc.ChannelCredentials | None

    @property
    def _options(self) -> list[tuple[str, int]]:
        # A proxy named in the environment must never see plaintext.
        may_use_proxy = self.credentials is not None and not is_loopback(self.address)
        return [
            *_CHANNEL_OPTIONS,
            *keepalive_options(),
            ("grpc.enable_http_proxy", int(may_use_proxy)),
        ]

    def channel(self) -> grpc.Channel:
        if self.credentials is None:
            return grpc.insecure_channel(self.address, self._options)
        return grpc.secure_channel(self.address, self.credentials, self._options)

    def async_channel(self) -> grpc.aio.Channel:
        if self.credentials is None:
            return grpc.aio.insecure_channel(self.address, self._options)
        return grpc.aio.secure_channel(self.address, self.credentials, self._options)


def find_endpoint(
    address: str | None,
    credentials: grpc.ChannelCredentials | None,
    encrypted_elsewhere: bool | None,
) -> Endpoint:
    """Refuses an address that would get tokens and true values in the clear."""
    address = address or os.environ.get("ACCOUNTANT_ADDRESS") or DEFAULT_ADDRESS
    if address.lower().startswith(("http://", "https://")) or not address.isprintable():
        raise InvalidSettings(f"The address {address!r} is not of the form host:port.")
    if encrypted_elsewhere is None:
        encrypted_elsewhere = _switch("ACCOUNTANT_ENCRYPTED_ELSEWHERE")
    if credentials is None and not encrypted_elsewhere and not is_loopback(address):
        raise InvalidSettings(
            f"Refused to send a token to {address} without TLS. Set ACCOUNTANT_TLS=true or "
            "ACCOUNTANT_TLS_CA; or, if a tunnel or a service mesh encrypts the connection, "
            "ACCOUNTANT_ENCRYPTED_ELSEWHERE=true."
        )
    return Endpoint(address, credentials)


def tls_credentials(
    tls: bool | None, ca: FilePath | None, cert: FilePath | None, key: FilePath | None
) -> grpc.ChannelCredentials | None:
    """Naming any file turns TLS on. `tls=False` only keeps the variables from being read."""
    if tls is not False:
        tls = tls or _switch("ACCOUNTANT_TLS")
        ca = ca or os.environ.get("ACCOUNTANT_TLS_CA")
        cert = cert or os.environ.get("ACCOUNTANT_TLS_CLIENT_CERT")
        key = key or os.environ.get("ACCOUNTANT_TLS_CLIENT_KEY")
    if bool(cert) != bool(key):
        raise InvalidSettings("Mutual TLS needs both a client certificate and its key.")
    if not (tls or ca or cert):
        return None
    return grpc.ssl_channel_credentials(
        _read_pem(ca) if ca else _system_roots(),
        _read_pem(key) if key else None,
        _read_pem(cert) if cert else None,
    )


def authorization(token: str | None) -> tuple[tuple[str, str], ...]:
    """The metadata of every call."""
    token = (os.environ.get("ACCOUNTANT_TOKEN", "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidSettings("The token holds characters that no token has. Copy it again.")
    return (("authorization", f"Bearer {token}"),) if token else ()


def _switch(variable: str) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    if text in ("1", "true", "yes", "on"):
        return True
    if text in ("", "0", "false", "no", "off"):
        return False
    raise InvalidSettings(f"{variable} must be true or false.")


def _system_roots() -> bytes | None:
    """Left to itself, gRPC for Python trusts a list of its own, without an organisation's CA."""
    import ssl

    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, roots)).encode() or None


def _read_pem(path: FilePath) -> bytes:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InvalidSettings(f"Cannot read the TLS file {path}: {error.strerror}.") from None
    if b"-----BEGIN " not in content:
        raise InvalidSettings(f"The TLS file {path} is not in PEM format.")
    return content
