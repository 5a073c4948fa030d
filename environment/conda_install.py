"""Install conda-forge packages into a prefix, without conda: conda_install.py PREFIX SPEC..."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install_packages(prefix: Path, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_packages(Path(sys.argv[1]).resolve(), sys.argv[2:]))
