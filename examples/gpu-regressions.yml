# Copy this to .github/workflows/, and put your spec in policybench.toml.
# A fork can edit this file. docs/ci.md has the settings that protect your runner.
name: GPU regressions

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

# They stand here because a fork's pull request gets no repository variables.
env:
  POLICYBENCH_SOURCE: "" # git+https://.../policybench@COMMIT
  POLICYBENCH_TAG: "" # the tag that each night's run is compared with
  POLICYBENCH_PACKAGE: "" # optional: your own package, such as .

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: [self-hosted, linux, x64] # add a label that only your GPU's runner has
    timeout-minutes: 30
    outputs:
      artifact: ${{ steps.summary.outputs.artifact }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false

      - name: Install
        run: |
          python3 -m venv --clear "$RUNNER_TEMP/venv"
          source "$RUNNER_TEMP/venv/bin/activate"
          pip install "policybench[cu13,nvcc] @ ${POLICYBENCH_SOURCE:?set it in this workflow}"
          if [ -n "$POLICYBENCH_PACKAGE" ]; then pip install -e "$POLICYBENCH_PACKAGE"; fi
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"

      - name: Time both versions
        run: |
          if [ -n "$GITHUB_BASE_REF" ]; then
            base=$(git merge-base HEAD "origin/$GITHUB_BASE_REF")
          else
            base="refs/tags/${POLICYBENCH_TAG:?set it in this workflow}"
          fi
          policybench sweep policybench.toml --against "$base" --out "$RUNNER_TEMP/result/run"

      - name: Write the summary and the report
        id: summary
        if: ${{ !cancelled() }}
        run: |
          mkdir -p "$RUNNER_TEMP/result"
          cd "$RUNNER_TEMP/result"
          echo "artifact=policybench-$GITHUB_RUN_ATTEMPT" >> "$GITHUB_OUTPUT"
          policybench compare run --format markdown > summary.md || true
          if [ -s summary.md ]; then
            policybench report run -o report.html
          else
            echo "Nothing was compared. The job's log has the cause." > summary.md
          fi
          cat summary.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: ${{ steps.summary.outputs.artifact }}
          path: ${{ runner.temp }}/result

  # A job of its own, so that a token that can write never reaches your machine or the code on trial.
  comment:
    needs: compare
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          name: ${{ needs.compare.outputs.artifact }}

      - name: Add the comment, or update it
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          marker='<!-- policybench -->'
          { echo "$marker"; cat summary.md; } > comment.md
          ours=".[] | select(.user.login == \"github-actions[bot]\" and (.body | startswith(\"$marker\"))) | .id"
          id=$(gh api --paginate "$ISSUES/$NUMBER/comments" --jq "$ours" | tail -n 1)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$ISSUES/comments/$id" --field body=@comment.md
          else
            gh api --silent "$ISSUES/$NUMBER/comments" --field body=@comment.md
          fi
