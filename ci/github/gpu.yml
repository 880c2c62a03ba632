# Checks the kernels on your own GPUs. Copy it to .github/workflows/; it needs the variable KERNELPROOF_GIT too.
#
# A pull request runs its own copy of the workflows, so no condition in this file can keep a fork off your machine.
# The runner group does that: limit it to this workflow on main, as docs/ci.md describes.
name: kernelproof on GPUs

on:
  push:
    branches: [main]

permissions:
  contents: read

env:
  KERNELPROOF_GIT: ${{ vars.KERNELPROOF_GIT }}

jobs:
  gpu:
    # The runner needs a driver, compute-sanitizer and cargo.
    runs-on:
      group: kernelproof
      labels: [self-hosted, linux, gpu]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: cargo install --locked --git "$KERNELPROOF_GIT" kernelproof
      # With these two flags a runner whose GPU or sanitizer is broken fails, and cannot pass by checking less.
      - name: Check the kernels on every GPU
        run: >
          kernelproof run cases --device gpu --sanitizer require
          --artifacts kernelproof-out/counterexamples --annotations --markdown "$GITHUB_STEP_SUMMARY"
          --json kernelproof-out/report.json --junit kernelproof-out/junit.xml --html kernelproof-out/report.html
      - name: Show the state of the runner
        if: failure()
        run: kernelproof doctor
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kernelproof-gpu
          path: kernelproof-out
