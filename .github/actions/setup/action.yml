name: Set up lowercheck
description: Frees disk space, restores the cached install, and runs `make setup`

runs:
  using: composite
  steps:
    # The install takes 6 GB and its cache archive more, and a hosted runner promises only 14 GB.
    - name: Free disk space
      if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo rm -rf /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - uses: actions/cache@v5
      with:
        path: .venv
        key: venv-${{ runner.os }}-${{ steps.python.outputs.python-version }}-${{ hashFiles('constraints.txt', 'pyproject.toml') }}
    - name: Install
      shell: bash
      env:
        # A download cache would be a second copy of the install.
        UV_NO_CACHE: "1"
        PIP_NO_CACHE_DIR: "1"
      run: make setup
