# Build from the root of the checkout: docker build -f deploy/Dockerfile -t stoker-app .
FROM python:3.13-slim

RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /opt/stoker/
COPY src /opt/stoker/src
RUN pip install --no-cache-dir -c /opt/stoker/constraints.txt '/opt/stoker[postgres,redis,web]'

# Put your own app here.
WORKDIR /app
COPY deploy/tasks.py .
ENV STOKER_APP=tasks:app STOKER_LOG_FORMAT=json

RUN useradd --uid 10001 stoker
USER 10001
# PID 1 inherits the subprocesses of killed children, and must reap them.
ENTRYPOINT ["tini", "--"]
CMD ["stoker", "worker", "--health-port", "8781"]
