# Pushing a tag such as v0.1.0 builds the wheel and the sdist, and attaches them to that tag's release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/build-wheel
      - name: Check that the wheel loads, and that its version is the tag's
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          PATH=$RUNNER_TEMP/venv/bin:$PATH
          pip install --no-index dist/*.whl
          LD_PRELOAD=$(guard path) python -c "import ctypes, libguard; ctypes.CDLL(None).guard_diagnose"
          diff <(guard --version) <(echo "libguard ${GITHUB_REF_NAME#v}")
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  # Only this job may write, and it runs nothing that the build has downloaded.
  attach:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - run: |
          gh release view "$GITHUB_REF_NAME" >/dev/null || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" dist/* --clobber
