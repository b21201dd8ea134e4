# The steps of .github/workflows/release.yaml, in order. docs/contributing/releasing.md describes them.
#
# What names the release comes from GitHub's variables. Recipes read those as shell variables, so that they stay text.

PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
PLATFORM := $(shell uname -s | tr '[:upper:]' '[:lower:]')-$(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
# What each platform's machine built, and the files of the release.
BUILT := dist/built
ASSETS := dist/release

export REGISTRY ?= ghcr.io
# A registry takes only lower case.
repository = $$(echo "$$GITHUB_REPOSITORY" | tr '[:upper:]' '[:lower:]')
image = $$REGISTRY/$(repository)
charts = $$REGISTRY/$$(dirname "$(repository)")/charts

.PHONY: release-check release-build release-pack release-push release-publish

release-check: ## Check that the tag GITHUB_REF_NAME and the chart have the crates' version
	@: "$${GITHUB_SERVER_URL:?}" "$${GITHUB_REPOSITORY:?must be OWNER/NAME}"
	@test "$$GITHUB_REF_NAME" = v$(VERSION) || { echo "the tag is '$$GITHUB_REF_NAME', but Cargo.toml has $(VERSION)" >&2; exit 1; }
	@test "$$(grep -cxF -e 'version: $(VERSION)' -e 'appVersion: $(VERSION)' charts/nodedrift/Chart.yaml)" = 2 || \
		{ echo "version and appVersion in Chart.yaml must be $(VERSION)" >&2; exit 1; }

release-build: $(if $(BINARY),,release) ## Build this platform's part of a release
	rm -rf $(BUILT)/$(PLATFORM)
	mkdir -p $(BUILT)/$(PLATFORM)
	cp $(PACKED) $(BUILT)/$(PLATFORM)/nodedrift
	$(BUILT)/$(PLATFORM)/nodedrift --version | grep -xF 'nodedrift $(VERSION)'
ifneq ($(filter linux-%,$(PLATFORM)),)
	hack/deb.sh $(PACKED) $(VERSION) $(BUILT)/$(PLATFORM)
	hack/image.sh $(PACKED) $(VERSION) $(BUILT)/$(PLATFORM)/image.tar
endif

$(BUILT)/%/nodedrift:
	$(error $@ is missing: run `make release-build` on $*, and copy its $(BUILT) here)

# GitHub would rename a pre-release's package for its tilde, and the checksums would then miss it.
release-pack: release-check $(PLATFORMS:%=$(BUILT)/%/nodedrift) ## Make the files of a release from every platform's part
	rm -rf $(ASSETS)
	for platform in $(PLATFORMS); do hack/archive.sh $(BUILT)/$$platform/nodedrift $(VERSION) $$platform $(ASSETS) || exit; done
	hack/krew.sh $(VERSION) "$$GITHUB_SERVER_URL/$$GITHUB_REPOSITORY" $(ASSETS)/*.tar.gz >$(ASSETS)/drift.yaml
	for package in $(BUILT)/*/*.deb; do cp "$$package" "$(ASSETS)/$$(basename "$$package" | tr '~' .)" || exit; done
	hack/image-index.sh $(VERSION) $(ASSETS)/nodedrift-$(VERSION)-image.tar $(patsubst %,$(BUILT)/%/image.tar,$(filter linux-%,$(PLATFORMS)))
	hack/chart.sh $(VERSION) $(ASSETS) "$(image)"
	SYFT_CHECK_FOR_APP_UPDATE=false "$$(hack/tools.sh syft)" scan file:Cargo.lock --quiet \
		--source-name nodedrift --source-version $(VERSION) --output spdx-json=$(ASSETS)/nodedrift-$(VERSION).spdx.json
	cd $(ASSETS) && sha256sum -- * >SHA256SUMS

# The last lines are the step's outputs, for the attestations.
release-push: release-check ## Push the image and the chart to REGISTRY
	"$$(hack/tools.sh skopeo)" --insecure-policy copy --all --preserve-digests --digestfile dist/image.digest \
		oci-archive:$(ASSETS)/nodedrift-$(VERSION)-image.tar "docker://$(image):$(VERSION)"
	"$$(hack/tools.sh helm)" push $(ASSETS)/nodedrift-$(VERSION).tgz "oci://$(charts)" >dist/chart.log 2>&1 || { cat dist/chart.log >&2; exit 1; }
	@digest=$$(grep -o 'sha256:[0-9a-f]*' dist/chart.log) && \
		printf '%s\n' "image=$(image)" "image-digest=$$(cat dist/image.digest)" "chart=$(charts)/nodedrift" "chart-digest=$$digest" | \
		tee -a "$${GITHUB_OUTPUT:-/dev/null}"

release-publish: release-check ## Create the GitHub release, with gh
	gh release create v$(VERSION) --repo "$$GITHUB_REPOSITORY" --verify-tag --generate-notes \
		$(if $(findstring -,$(VERSION)),--prerelease) $(ASSETS)/*
