# All that builds, runs and plots synclab, from conda-forge and without root:
#
#   conda env create -f environment.yml && conda activate synclab && make install && pip install .
name: synclab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - make
  - pkg-config
  - openmpi
  - ucx
  - hdf5
  - libhwloc
  - eigen
  - fmt
  - icu
  - nlohmann_json
  - libboost-devel
  - gtest
  - gmock
  - python>=3.10
  - pip
  - charset-normalizer
  - h5py
  - pandas
  - matplotlib-base
