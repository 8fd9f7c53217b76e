# The nightly, as .github/workflows/nightly.yml runs it. docs/guides/nightly.md describes the variables:
#   make nightly FLOWS="qnn ort_qnn" SUITES=ops SHARDS=1 FILTER='^test_kf_'

# Through the environment and unexpanded, so that neither make nor a shell reads a regex's $ or quotes.
export NIGHTLY_FLOWS := $(value FLOWS)
export NIGHTLY_SUITES := $(value SUITES)
export NIGHTLY_SHARDS := $(value SHARDS)
export NIGHTLY_FILTER := $(value FILTER)
export NIGHTLY_BASELINE := $(value BASELINE)
export NIGHTLY_MINUTES := $(value MINUTES)
export NIGHTLY_PART := $(value PART)
unexport FILTER

.PHONY: nightly nightly-plan nightly-part nightly-report

nightly: setup
	$(PYTHON) .ci/nightly.py all $(LOWERCHECK)

nightly-plan:
	@$(PYTHON3) .ci/nightly.py plan

nightly-part nightly-report: nightly-%: setup
	$(PYTHON) .ci/nightly.py $* $(LOWERCHECK)
