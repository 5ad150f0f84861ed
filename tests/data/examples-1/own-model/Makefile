# Needs synclab.pc, which `make install` puts in PREFIX/lib/pkgconfig, on PKG_CONFIG_PATH.
own-model: main.cpp
	$(CXX) -O2 $(CPPFLAGS) $(LDFLAGS) $< $(shell pkg-config --cflags --libs synclab) -o $@
