# `bsiwatch restore` reads a backup with the image's redis-server, so give your own Redis's release.
ARG REDIS_VERSION=7.2

FROM redis:${REDIS_VERSION}-bookworm AS redis

FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/bsiwatch
# [explain] adds attributions on request for bundles of the paper's recipe. Neither needs torch.
ARG EXTRAS=""
RUN /opt/bsiwatch/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.11-slim-bookworm
COPY --from=redis /usr/local/bin/redis-server /usr/local/bin/
COPY --from=build /opt/bsiwatch /opt/bsiwatch
COPY deploy/healthcheck.py /opt/bsiwatch/
RUN redis-server --version \
    && useradd --uid 10001 --user-group --no-log-init --no-create-home --home-dir /tmp \
        --shell /usr/sbin/nologin bsiwatch \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/bsiwatch /backups \
    && install -d -o 10001 -g 10001 -m 0750 /monitor
ENV PATH=/opt/bsiwatch/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    BSIWATCH_HOST=0.0.0.0 \
    BSIWATCH_DATA_DIR=/var/lib/bsiwatch
USER 10001:10001
WORKDIR /var/lib/bsiwatch
VOLUME /var/lib/bsiwatch
EXPOSE 8000
# Redis replays its append-only file before it answers, which can take minutes.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m --retries=3 \
    CMD ["python", "-I", "/opt/bsiwatch/healthcheck.py"]
ENTRYPOINT ["bsiwatch"]
CMD ["serve"]
