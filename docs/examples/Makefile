# Needs synclab.pc, which `make install` puts in PREFIX/lib/pkgconfig, on PKG_CONFIG_PATH.
# LIBRARY=synclab-shared links the shared library.
LIBRARY ?= synclab

all: all_reduce own_model file_store timing

%: %.cpp
	$(CXX) -O2 $(CPPFLAGS) $(LDFLAGS) $< $(shell pkg-config --cflags --libs $(LIBRARY)) -o $@
