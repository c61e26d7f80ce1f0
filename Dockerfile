# The serving image. `--target train` adds the `train` extra to it, for `retrain`, and `--target loadtest` adds locust.
# docs/deploy.md says how to run them.
FROM python:3.11-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY app /src/app
RUN python -m venv --without-pip /opt/fmserve \
 && python -m pip --python /opt/fmserve/bin/python install --no-cache-dir /src
# Compile the kernels now, so that a container on the same kind of processor need not.
RUN NUMBA_CACHE_DIR=/opt/fmserve/kernels /opt/fmserve/bin/python -m fmserve.kernels.compile_all \
 && date +%s%N > /opt/fmserve/kernels.id
COPY deploy/with-kernels deploy/health-check.py /opt/fmserve/bin/
RUN chmod 755 /opt/fmserve/bin/with-kernels

FROM build AS build-train
RUN python -m pip --python /opt/fmserve/bin/python install --no-cache-dir "/src[train]" \
 && NUMBA_CACHE_DIR=/opt/fmserve/kernels /opt/fmserve/bin/python -c "import fmserve.loop.retrain.steps" \
 && date +%s%N > /opt/fmserve/kernels.id

FROM python:3.11-slim AS base
# A volume that is mounted on one of these takes its owner. /predictions is for FMSERVE_LOG_DIR.
RUN install -d -o 10001 -g 10001 /cache && install -d -o 10001 -g 10001 -m 700 /predictions
# Everything else that is written goes to /cache, so the root can be read-only.
ENV PATH=/opt/fmserve/bin:$PATH \
    FMSERVE_HOST=0.0.0.0 \
    FMSERVE_CACHE_DIR=/cache/models \
    NUMBA_CACHE_DIR=/cache/kernels \
    TMPDIR=/cache
WORKDIR /srv

FROM base AS loadtest
COPY --from=build /opt/fmserve /opt/fmserve
RUN TMPDIR=/tmp /usr/local/bin/python -m pip --python /opt/fmserve/bin/python install --no-cache-dir "locust>=2.49" psutil
COPY --chown=10001:10001 loadtest /srv/loadtest
USER 10001:10001
VOLUME /cache
ENTRYPOINT ["with-kernels", "locust", "-f", "loadtest/locustfile.py"]

FROM base AS train
COPY --from=build-train /opt/fmserve /opt/fmserve
USER 10001:10001
VOLUME /cache
ENTRYPOINT ["with-kernels", "fmserve"]
CMD ["retrain", "--help"]

FROM base AS server
COPY --from=build /opt/fmserve /opt/fmserve
USER 10001:10001
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m \
    CMD ["python", "-I", "-S", "/opt/fmserve/bin/health-check.py"]
ENTRYPOINT ["with-kernels", "fmserve"]
CMD ["serve"]
