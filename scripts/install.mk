# Installing, packing the source, and checking a cluster. Included by the Makefile.
.PHONY: install install-headers uninstall dist cluster-check

PREFIX ?= $(or $(CONDA_PREFIX),/usr/local)
VERSION := $(shell sed -n 's/.*kVersion = "\(.*\)";/\1/p' experiments/build_info.cpp)
ROOT_OF_INSTALL = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))

# With the program's own parts, so that a user's code can name backends as --sync does.
$(BUILD)/libsynclab-whole.a: \
    $(call objects,$(LIBRARY_SOURCES) $(filter-out experiments/main.cpp,$(PROGRAM_SOURCES)))
	@rm -f $@ && $(AR) qcs $@ $^

# What is installed must keep working, so that is only these headers and what they include.
PUBLIC_HEADERS := $(shell cat scripts/released-headers.txt)

# The prefix follows the file, so the tree can be moved.
define PKG_CONFIG_FILE
prefix=$${pcfiledir}/../..

Name: synclab
Description: Gradient sync by parameter servers and collectives
Version: $(VERSION)
Cflags: -std=c++20 -I$${prefix}/include/synclab $(LIBRARY_FLAGS) -DOMPI_SKIP_MPICXX
Libs: -L$${prefix}/lib -lsynclab $(LIBRARIES) $(CUDA_LIBRARIES) -fopenmp -ldl
endef

define install_headers
set -e; root="$(ROOT_OF_INSTALL)"; \
mkdir -p "$$root/lib/pkgconfig" && [ -w "$$root/lib/pkgconfig" ] || \
  { echo "Cannot write under $$root; try: make install PREFIX=~/.local" >&2; exit 1; }; \
echo "$$PKG_CONFIG_TEXT" > "$$root/lib/pkgconfig/synclab.pc"; \
included=$$($(CXX) $(LANGUAGE) $(PUBLIC_HEADERS:%=-include %) -MM -x c++ /dev/null); \
rm -rf "$$root/include/synclab"; \
for file in $$(echo "$$included" | grep -oE '[^ ]+\.h\b' | sort -u); do \
  install -Dm 644 $$file "$$root/include/synclab/$${file#src/}"; \
done
endef

install install-headers: export PKG_CONFIG_TEXT = $(PKG_CONFIG_FILE)

# The part of install that needs no build.
install-headers:
	@$(install_headers)

install: $(BUILD)/synclab $(BUILD)/libsynclab-whole.a  ## install under PREFIX: program, presets, library, headers
	@$(install_headers); \
	install -D $(BUILD)/synclab "$$root/bin/synclab"; \
	install -D scripts/cluster_check.py "$$root/bin/synclab-cluster-check"; \
	install -m 644 $(BUILD)/libsynclab-whole.a "$$root/lib/libsynclab.a"; \
	rm -rf "$$root/share/synclab"; \
	for file in $$(find experiments/networks experiments/studies -name '*.ini' -o -name '*.csv') \
	    $$(find docs -type f) README.md LICENSE CITATION.cff; do \
	  install -Dm 644 $$file "$$root/share/synclab/$${file#experiments/}"; \
	done; \
	echo "Installed $$root/bin/synclab"

uninstall:  ## remove what install put under PREFIX
	cd "$(ROOT_OF_INSTALL)" && rm -rf bin/synclab bin/synclab-cluster-check lib/libsynclab.a \
	  lib/pkgconfig/synclab.pc include/synclab share/synclab

dist:  ## pack the source of the last commit as build/synclab-VERSION.tar.gz
	@[ -e .git ] || { echo "make dist needs a git checkout." >&2; exit 1; }
	@git diff --quiet HEAD || echo "Changes that are not committed stay out of the archive." >&2
	@mkdir -p $(BUILD)
	git archive --prefix=synclab-$(VERSION)/ -o $(BUILD)/synclab-$(VERSION).tar.gz HEAD

cluster-check: $(BUILD)/synclab  ## check every backend across the hosts of HOSTFILE= or of an allocation
	@scripts/cluster_check.py --program $< $(if $(HOSTFILE),--hostfile "$(HOSTFILE)") $(CHECK_FLAGS)
