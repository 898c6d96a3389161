name: Publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yml

  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pipx run build
        env:
          # The PyPI page links to the files of this tag; see scripts/pypi_page.py.
          GYM_ENCRYPT_REPOSITORY: ${{ github.server_url }}/${{ github.repository }}
          GYM_ENCRYPT_TAG: ${{ github.ref_name }}
      - run: pipx run twine check --strict dist/*
      - name: Check that the tag is the package's version
        run: test -f "dist/gym_encrypt-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: [check, build]
    runs-on: ubuntu-latest
    # PyPI must list this workflow and environment as a trusted publisher.
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
