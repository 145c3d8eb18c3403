# The proxy. docs/reference/deployment.md says how to build and run it.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ARG EXTRAS=all
COPY . /source
RUN python3 -m venv /opt/a2a-receipts \
 && /opt/a2a-receipts/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM ${BASE}
COPY --from=build /opt/a2a-receipts /opt/a2a-receipts
RUN install -d -o 10001 -g 10001 /data
ENV PATH=/opt/a2a-receipts/bin:$PATH \
    A2A_RECEIPTS_LISTEN=0.0.0.0:8080 \
    A2A_RECEIPTS_METRICS_LISTEN=0.0.0.0:9464
# A number, since Kubernetes cannot tell from a name that the user is not root.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8080 9464
# The operators' port never has TLS or a gate. Unlike urllib, http.client ignores HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python3", "-Ic", "import http.client, os; port = os.environ['A2A_RECEIPTS_METRICS_LISTEN'].rpartition(':')[2]; link = http.client.HTTPConnection('127.0.0.1', int(port), timeout=4); link.request('GET', '/health'); raise SystemExit(link.getresponse().status != 200)"]
ENTRYPOINT ["a2a-receipts"]
CMD ["proxy"]
