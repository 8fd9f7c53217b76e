# Every step is a make target, and `make nightly` runs the sweeps on one machine. See docs/guides/nightly.md.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      flows:
        description: Flows, with spaces between them (empty for all)
      suites:
        description: Any of ops, smoke-models, other-models, opinfo, onnx, fuzz (empty for all)
      filter:
        description: A regex on ids

permissions:
  contents: read

concurrency:
  group: nightly-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  FLOWS: ${{ inputs.flows }}
  SUITES: ${{ inputs.suites }}
  FILTER: ${{ inputs.filter }}

jobs:
  # Also fills the install's cache, once, for the jobs that follow.
  plan:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    outputs:
      parts: ${{ steps.plan.outputs.parts }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - id: plan
        run: |
          parts=$(make --silent nightly-plan)
          echo "parts=$parts" >> "$GITHUB_OUTPUT"

  # Every test of lowercheck itself, with the long ones that a pull request leaves out.
  test-full:
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      # The tests need actionlint and Chromium. The runner already has Chromium.
      - name: Install actionlint
        run: |
          conda create --yes --quiet --prefix "$RUNNER_TEMP/tools" --override-channels -c conda-forge actionlint
          echo "$RUNNER_TEMP/tools/bin" >> "$GITHUB_PATH"
      - run: make test-full

  part:
    name: ${{ matrix.part }}
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 270
    # The report job alone gives the verdict. It fails when a gated part is missing or unfinished.
    continue-on-error: true
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(needs.plan.outputs.parts) }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      # Short of the job's limit, so that the results so far are still uploaded.
      - run: make nightly-part
        timeout-minutes: 240
        env:
          PART: ${{ matrix.part }}
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: part-${{ matrix.part }}
          path: reports/nightly/parts
          retention-days: 3
          overwrite: true

  report:
    needs: [plan, part]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - uses: actions/download-artifact@v7
        with:
          pattern: part-*
          merge-multiple: true
          path: reports/nightly/parts
      - name: Restore the previous night, for the diff and the trend
        uses: actions/cache/restore@v5
        with:
          path: reports/nightly/previous
          key: previous-night-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: previous-night-
      - name: Merge, gate on the baselines, and triage what is new
        run: make nightly-report
        timeout-minutes: 120
      - name: Write the step summary
        if: ${{ !cancelled() }}
        run: cat reports/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: |
            reports/nightly/gate
            reports/nightly/all
            reports/nightly/parts/fuzz
          retention-days: 30
          overwrite: true
      # A run started by hand may be narrowed, and would put a dip in the trend.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && github.event_name == 'schedule' }}
        with:
          path: reports/nightly/previous
          key: previous-night-${{ github.run_id }}-${{ github.run_attempt }}
