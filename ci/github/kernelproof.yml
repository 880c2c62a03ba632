# Copy this to .github/workflows/, and set the repository variable KERNELPROOF_GIT to where kernelproof is installed from.
name: kernelproof

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: kernelproof-${{ github.ref }}
  cancel-in-progress: true

env:
  KERNELPROOF_GIT: ${{ vars.KERNELPROOF_GIT }}

jobs:
  virtual:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # cargo builds again only if kernelproof has changed, and the compiler is fetched once.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/bin/kernelproof
            ~/.cargo/.crates*
            ~/.cache/kernelproof/compilers
          key: kernelproof-${{ runner.arch }}-${{ github.run_id }}
          restore-keys: kernelproof-${{ runner.arch }}-
      - run: cargo install --locked --git "$KERNELPROOF_GIT" kernelproof
      - name: Check the kernels on the virtual GPU
        run: >
          kernelproof run cases --device virtual:sm_80,virtual:sm_90
          --artifacts kernelproof-out/counterexamples --annotations --markdown "$GITHUB_STEP_SUMMARY"
          --json kernelproof-out/report.json --junit kernelproof-out/junit.xml --html kernelproof-out/report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kernelproof-virtual
          path: kernelproof-out
