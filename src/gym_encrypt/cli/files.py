"""``keygen`` and ``show``."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gym_encrypt.cli.common import (
    Backend,
    EnvId,
    EnvKwargs,
    Json,
    Seed,
    check_folder,
    env_keywords,
    report,
    sizes,
)
from gym_encrypt.cli.picture import draw_stages
from gym_encrypt.he import HEKey
from gym_encrypt.keys import Key
from gym_encrypt.lattice import DEFAULT_BOUND


def keygen(
    path: Annotated[Path, typer.Argument(help="The file to create. It must not exist.")],
    scheme: Annotated[
        Literal["aes", "ckks", "bfv"], typer.Option(help="aes serves shuffle, ecb and cbc.")
    ] = "aes",
    bits: Annotated[int | None, typer.Option(help="AES: 128, 192 or (by default) 256.")] = None,
    layers: Annotated[str | None, typer.Option(help="CKKS: the policy's sizes, such as 8,64,64,4.")] = None,
    bound: Annotated[float | None, typer.Option(help="CKKS, BFV: the limit on each feature.")] = None,
    backend: Backend = None,
    as_json: Json = False,
) -> None:
    """Write a new key to a file that only you can read."""
    key: Key | HEKey
    if scheme == "aes":
        if layers or backend or bound is not None:
            raise ValueError("--layers, --bound and --backend are for homomorphic keys. Add --scheme ckks.")
        key = Key.generate(256 if bits is None else bits)
    else:
        if bits is not None:
            raise ValueError("--bits is for AES keys; homomorphic ones have 128-bit security. Leave it out.")
        key = HEKey.generate(
            scheme, sizes(layers) if layers else None, DEFAULT_BOUND if bound is None else bound, backend
        )
    key.save(path)
    report({"key": path, "fingerprint": key.fingerprint}, as_json)


def show(
    env_id: EnvId,
    out: Annotated[Path, typer.Option(help="The PNG file to write.")] = Path("stages.png"),
    seed: Seed = 0,
    env_kwarg: EnvKwargs = None,
) -> None:
    """Draw every stage, from the frame to each cipher's output, under throwaway keys."""
    if out.suffix.lower() != ".png":
        raise ValueError(f"The picture is a PNG, but the file is {out}. Pass a name that ends in .png.")
    check_folder(out)
    keywords = env_keywords(env_id, env_kwarg)
    out.write_bytes(draw_stages(env_id, seed or 0, keywords))
    print(f"Wrote {out}")
