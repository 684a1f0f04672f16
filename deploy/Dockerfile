# From the root of the checkout: docker build -f deploy/Dockerfile -t headrace .
FROM python:3.13 AS build
COPY pyproject.toml setup.py MANIFEST.in compiled-modules.txt README.md LICENSE NOTICE /source/
COPY src /source/src
RUN python -m venv /opt/headrace && HEADRACE_COMPILE=1 /opt/headrace/bin/pip install --no-cache-dir '/source[all]'

FROM python:3.13-slim
COPY --from=build /opt/headrace /opt/headrace
RUN useradd --system headrace && install --directory --owner headrace /data /files
USER headrace
WORKDIR /data
# These addresses are beyond loopback, so the server starts only with users or HEADRACE_ALLOW_ANONYMOUS=true.
ENV PATH=/opt/headrace/bin:$PATH HEADRACE_DATA=/data \
    HEADRACE_MQTT=0.0.0.0:1883 HEADRACE_AMQP=0.0.0.0:5672 HEADRACE_STOMP=0.0.0.0:61613 HEADRACE_HTTP=0.0.0.0:9090
VOLUME /data
EXPOSE 1883 5672 61613 9090
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/readyz')"]
ENTRYPOINT ["headrace"]
CMD ["serve"]
