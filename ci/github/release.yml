# Copy into .github/workflows/. Run it by hand on the commit to release; see docs/gate.md.
name: kernelproof release gate

on:
  workflow_dispatch:
    inputs:
      against:
        description: The last release (default is the latest tag before this commit)
      allow:
        description: Intended changes, such as "differs:norm/forward snapshot:norm/forward"

permissions:
  contents: read

env:
  KERNELPROOF_GIT: ${{ vars.KERNELPROOF_GIT }}

jobs:
  gate:
    # The runner needs a driver, compute-sanitizer and cargo, and its GPUs to itself. docs/ci.md sets up its group.
    runs-on:
      group: kernelproof
      labels: [self-hosted, linux, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: cargo install --locked --git "$KERNELPROOF_GIT" kernelproof
      - name: Compare the kernels with the last release
        env:
          AGAINST: ${{ inputs.against }}
          ALLOW: ${{ inputs.allow }}
        run: |
          read -ra waivers <<<"$ALLOW"
          kernelproof gate cases --against "${AGAINST:-$(git describe --tags --abbrev=0 HEAD^)}" --device gpu \
            "${waivers[@]/#/--allow=}" \
            --artifacts kernelproof-out/counterexamples --annotations --markdown "$GITHUB_STEP_SUMMARY" \
            --json kernelproof-out/report.json --junit kernelproof-out/junit.xml --html kernelproof-out/report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: kernelproof-gate
          path: kernelproof-out
