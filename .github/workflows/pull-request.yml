name: pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      # The tests need it and Chromium, which the runner already has.
      - name: Install actionlint
        run: |
          conda create --yes --quiet --prefix "$RUNNER_TEMP/tools" --override-channels -c conda-forge actionlint
          echo "$RUNNER_TEMP/tools/bin" >> "$GITHUB_PATH"
      - run: make lint test

  smoke:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: make nightly SUITES=smoke-models FLOWS="qnn ort_qnn"
      - name: Write the step summary
        if: ${{ !cancelled() }}
        run: cat reports/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ failure() }}
        with:
          name: reports
          path: reports/nightly/gate
          retention-days: 7
