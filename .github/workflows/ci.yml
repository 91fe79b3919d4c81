name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    container:
      # The guests boot Debian's kernels on this container's files, and the committed kernel
      # object is the output of this exact compiler.
      image: rust:1.95.0-bookworm
      # The tests make namespaces and cgroups, load programs into the kernel, and use KVM.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Trust the checkout, which belongs to the runner's user
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Lint, and test on this kernel and in the guests
        run: .ci/run
      - name: Keep the guests' logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: guest-logs
          path: target/vm/*/*.log
