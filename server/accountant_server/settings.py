"""How an operator configures the server: flags first, then ACCOUNTANT_* variables."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import AfterValidator, ByteSize, Field, FilePath, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from accountant_server.locations import default_home
from accountant_server.memory import DEFAULT_OUTSIDE_ENGINE, LEAST_OUTSIDE_ENGINE, MemoryShares
from privacy_accountant.transport import DEFAULT_ADDRESS, is_loopback


def _checked_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError("write host:port, with a port up to 65535")
    return address


_Address = Annotated[str, AfterValidator(_checked_address)]


def _engine_share(given: dict[str, Any]) -> ByteSize:
    """A quarter of the whole."""
    memory = given.get("memory")
    return ByteSize(memory // 4 if memory else DEFAULT_OUTSIDE_ENGINE // 3)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ACCOUNTANT_", env_ignore_empty=True, hide_input_in_errors=True, frozen=True
    )

    home: Annotated[Path, AfterValidator(Path.expanduser)] = Field(default_factory=default_home)
    address: _Address = DEFAULT_ADDRESS
    database_url: SecretStr | None = None
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None
    encrypted_elsewhere: bool = False
    metrics_address: _Address | None = None
    query_seconds: float = Field(default=60, gt=0, le=86_400)
    memory: ByteSize | None = Field(default=None, ge=2 * 10**9)
    query_memory: ByteSize = Field(default_factory=_engine_share, ge=10**7)
    query_workers: int = Field(default=4, ge=2, le=64)
    queries_per_minute: int = Field(default=60_000, ge=1)
    calls_per_minute: int = Field(default=600_000, ge=1)
    answer_days: float = Field(default=30, gt=0, le=36_500)
    answer_size: ByteSize = Field(default=ByteSize(10**9), ge=10**4)
    reuse_size: ByteSize = ByteSize(256 * 10**6)
    pin_threads: bool = True
    adopt_home: bool = False
    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    oidc_groups_claim: str = "groups"
    oidc_name_claim: str = "sub"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def ledger_url(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{quote(str(self.home.resolve()))}/ledger.sqlite"

    @property
    def shares(self) -> MemoryShares:
        total = self.memory or self.query_memory + DEFAULT_OUTSIDE_ENGINE
        return MemoryShares.of(int(total), int(self.query_memory), self.query_workers)

    @model_validator(mode="after")
    def _leave_memory_outside_the_engine(self) -> Self:
        if self.memory and self.memory - self.query_memory < LEAST_OUTSIDE_ENGINE:
            raise ValueError(
                "ACCOUNTANT_QUERY_MEMORY is a part of ACCOUNTANT_MEMORY, and must leave 1.5GB of"
                " it. Lower the first, or leave it unset"
            )
        return self

    @model_validator(mode="after")
    def _require_encryption(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise ValueError("TLS needs both --tls-cert and --tls-key")
        if not (self.tls_cert or self.encrypted_elsewhere or is_loopback(self.address)):
            raise ValueError(
                f"{self.address} is not a loopback address, and tokens must not travel in the"
                " clear. Give --tls-cert and --tls-key or, if a tunnel or a service mesh encrypts"
                " the traffic, --encrypted-elsewhere"
            )
        return self
