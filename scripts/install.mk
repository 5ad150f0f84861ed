# Installing, packing the source, and checking a cluster. Included by the Makefile.
.PHONY: install install-headers uninstall dist cluster-check

PREFIX ?= $(or $(CONDA_PREFIX),/usr/local)
VERSION := $(shell sed -n 's/.*kVersion = "\(.*\)";/\1/p' src/runtime/build_info.cpp)
ROOT_OF_INSTALL = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))

# These must keep working. What they include is installed too, and so joins them at the next release.
PUBLIC_HEADERS := $(patsubst synclab.h,synclab/synclab.h,$(shell cat scripts/released-headers.txt))

# The prefix follows the file, so the tree can be moved. $(1): the library and what it needs.
define PKG_CONFIG_FILE
prefix=$${pcfiledir}/../..

Name: synclab
Description: Gradient sync by parameter servers and collectives
Version: $(VERSION)
Cflags: -std=c++20 -I$${prefix}/include/synclab -I$${prefix}/include $(LIBRARY_FLAGS) -DOMPI_SKIP_MPICXX
Libs: -L$${prefix}/lib $(1)
endef

# A header in src/compat/include goes after ours of the same path, if there is one.
define install_headers
set -e; root="$(ROOT_OF_INSTALL)"; \
mkdir -p "$$root/lib/pkgconfig" && [ -w "$$root/lib/pkgconfig" ] || \
  { echo "Cannot write under $$root; try: make install PREFIX=~/.local" >&2; exit 1; }; \
echo "$$PKG_CONFIG_TEXT" > "$$root/lib/pkgconfig/synclab.pc"; \
echo "$$PKG_CONFIG_SHARED" > "$$root/lib/pkgconfig/synclab-shared.pc"; \
included=$$($(CXX) $(LANGUAGE) $(PUBLIC_HEADERS:%=-include %) -MM -x c++ /dev/null); \
rm -rf "$$root/include/synclab"; \
for file in $$(echo "$$included" | grep -oE '[^ ]+\.h\b' | grep -v compat/include | sort -u) \
    $$(find src/compat/include -name '*.h'); do \
  name=$$(echo $$file | sed -E 's,^src/(compat/include/|synclab/)?,,'); \
  mkdir -p "$$root/include/synclab/$$(dirname $$name)"; cat $$file >> "$$root/include/synclab/$$name"; \
done
endef

SHARED_LIBS := -Wl,-rpath,$${prefix}/lib -lsynclab -lfmt
install install-headers: export PKG_CONFIG_TEXT = $(call PKG_CONFIG_FILE,-l:libsynclab.a $(LIBRARIES) $(CUDA_LIBRARIES) -fopenmp -ldl)
install install-headers: export PKG_CONFIG_SHARED = $(call PKG_CONFIG_FILE,$(SHARED_LIBS))

# The part of install that needs no build.
install-headers:
	@$(install_headers)

install: $(BUILD)/synclab $(BUILD)/libsynclab-whole.a $(BUILD)/libsynclab.so  ## install under PREFIX: program, presets, library, headers
	@$(install_headers); \
	install -D $(BUILD)/synclab "$$root/bin/synclab"; \
	install -D scripts/cluster_check.py "$$root/bin/synclab-cluster-check"; \
	install -m 644 $(BUILD)/libsynclab-whole.a "$$root/lib/libsynclab.a"; \
	install $(BUILD)/libsynclab.so "$$root/lib"; \
	rm -rf "$$root/share/synclab"; \
	for file in $$(find experiments/networks experiments/studies -name '*.ini' -o -name '*.csv') \
	    $$(find docs -type f) README.md LICENSE CITATION.cff; do \
	  install -Dm 644 $$file "$$root/share/synclab/$${file#experiments/}"; \
	done; \
	echo "Installed $$root/bin/synclab"

uninstall:  ## remove what install put under PREFIX
	cd "$(ROOT_OF_INSTALL)" && rm -rf bin/synclab bin/synclab-cluster-check lib/libsynclab.a lib/libsynclab.so \
	  lib/pkgconfig/synclab.pc lib/pkgconfig/synclab-shared.pc include/synclab share/synclab

dist:  ## pack the source of the last commit as build/synclab-VERSION.tar.gz
	@[ -e .git ] || { echo "make dist needs a git checkout." >&2; exit 1; }
	@git diff --quiet HEAD || echo "Changes that are not committed stay out of the archive." >&2
	@mkdir -p $(BUILD)
	git archive --prefix=synclab-$(VERSION)/ -o $(BUILD)/synclab-$(VERSION).tar.gz HEAD

cluster-check: $(BUILD)/synclab  ## check every backend across the hosts of HOSTFILE= or of an allocation
	@scripts/cluster_check.py --program $< $(if $(HOSTFILE),--hostfile "$(HOSTFILE)") $(CHECK_FLAGS)
