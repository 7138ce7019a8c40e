# Copy this to .github/workflows/, and put your sweep in policybench.toml. See docs/ci.md.
name: GPU regressions

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      accept:
        description: Make this run the baseline even if it regressed
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  sweep:
    # A fork's code must not run on your own machine.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5

      - name: Install policybench
        env:
          SOURCE: ${{ vars.POLICYBENCH_SOURCE }} # git+https://.../policybench@COMMIT
        run: |
          python3 -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "policybench[cu13] @ ${SOURCE:?set the POLICYBENCH_SOURCE variable}"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Fetch main's latest baseline
        uses: actions/cache/restore@v5
        with:
          path: policybench-baseline
          key: policybench-baseline-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: policybench-baseline-

      - name: Sweep
        id: sweep
        run: |
          # Status 1 means that some cells failed. The comparison says whether they used to work.
          policybench sweep policybench.toml --out policybench-run || test $? -eq 1
          test -f policybench-run/summary.csv

      - name: Compare
        run: |
          if [ -d policybench-baseline ]; then
            policybench compare policybench-baseline policybench-run --fail-on missing --format markdown >> "$GITHUB_STEP_SUMMARY"
          else
            echo "::warning::There is no baseline yet, so nothing was compared."
            echo "There is no baseline yet. The next run on main becomes one." >> "$GITHUB_STEP_SUMMARY"
          fi

      - name: Write the report
        if: ${{ !cancelled() && steps.sweep.outcome == 'success' }}
        run: policybench report policybench-run -o policybench-report.html

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: policybench-${{ github.run_attempt }}
          path: |
            policybench-run
            policybench-report.html

      - name: Make this run the baseline
        id: promote
        if: github.ref == 'refs/heads/main' && steps.sweep.outcome == 'success' && (success() || inputs.accept)
        run: |
          rm -rf policybench-baseline
          cp -r policybench-run policybench-baseline

      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.promote.outcome == 'success' }}
        with:
          path: policybench-baseline
          key: policybench-baseline-${{ github.run_id }}-${{ github.run_attempt }}
