# synclab with JupyterLab, for amd64 and arm64. experiments/labs/README.md says how to run it.

# The tools alone, for the devcontainer, which builds in the editor's folder.
FROM debian:12-slim AS tools
COPY scripts/install-packages /usr/local/bin/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates git make python3 sudo \
 && install-packages build shape venv && rm -rf /var/lib/apt/lists/*
# sudo lets `make test` and `make lint` install what they need.
ARG UID=1000
RUN useradd --create-home --shell /bin/bash --uid "$UID" student \
 && echo 'student ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/student \
 && install -d -o student /synclab
USER student

# Tuned to the processor that builds it, so build it where it will run.
FROM tools
WORKDIR /synclab
COPY --chown=student . .
RUN PIP_NO_CACHE_DIR=1 make labs notebook-packages
EXPOSE 8888
CMD ["make", "notebook", "JUPYTER_FLAGS=--ip=0.0.0.0 --no-browser"]
