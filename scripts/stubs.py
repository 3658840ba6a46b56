"""Generate the gRPC stubs from the contract, or with --check, fail where they are stale.

Generated code needs a runtime at least as new as its generator. So the generator is the oldest
with wheels for Python 3.11, and uv keeps it in an environment of its own.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOC = [
    *(sys.executable, "-m", "uv", "--system-certs", "--quiet", "tool", "run", "--python=3.11"),
    *("--from=grpcio-tools==1.49.1", "--with=setuptools==75.8.0"),  # which has pkg_resources
    *("python", "-Wignore::DeprecationWarning", "-m", "grpc_tools.protoc"),
]
# The folder of the .proto files, the folder that their stubs go in, and the plugins.
TARGETS = [
    ("proto", "client", ("python", "grpc_python", "mypy", "mypy_grpc")),
    ("server", "server", ("python", "mypy")),
]


def generate(root: Path) -> None:
    # The plugins that write type stubs are those of this environment.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for source, target, plugins in TARGETS:
        (root / target).mkdir(exist_ok=True)
        outputs = [f"--{plugin}_out={root / target}" for plugin in plugins]
        files = sorted(map(str, (ROOT / source).rglob("*.proto")))
        subprocess.run(
            [*PROTOC, f"-I{ROOT / source}", f"-I{ROOT / 'proto'}", *outputs, *files],
            env=os.environ | {"PATH": path},
            check=True,
        )


def check() -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        for fresh in Path(folder).rglob("*.py*"):
            kept = ROOT / fresh.relative_to(folder)
            if not kept.exists() or kept.read_bytes() != fresh.read_bytes():
                sys.exit(f"{kept.relative_to(ROOT)} is stale: run `make stubs`.")


if __name__ == "__main__":
    check() if "--check" in sys.argv else generate(ROOT)
