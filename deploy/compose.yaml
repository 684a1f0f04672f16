# A cluster to try out, open to anyone on this machine:
#   POSTGRES_PASSWORD=choose-one docker compose -f deploy/compose.yaml up --build
name: headrace

x-nats: &nats
  image: nats:2.10
  restart: unless-stopped
  command: --config /etc/nats/cluster.conf

x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on: [nats-1, nats-2, nats-3, postgres]
  volumes:
    - ../examples/headrace.yaml:/etc/headrace.yaml:ro
    - files:/files
  environment:
    HEADRACE_CONFIG: /etc/headrace.yaml
    HEADRACE_NATS: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
    HEADRACE_NATS_MONITOR: http://nats-1:8222,http://nats-2:8222,http://nats-3:8222
    HEADRACE_POSTGRES: postgresql://headrace@postgres/headrace
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    HEADRACE_SHARED_FOLDER: /files
    HEADRACE_ALLOW_ANONYMOUS: "true"

services:
  node-1:
    <<: *node
    hostname: node-1
    ports: ["127.0.0.1:1883:1883", "127.0.0.1:5672:5672", "127.0.0.1:61613:61613", "127.0.0.1:9090:9090"]
  node-2:
    <<: *node
    hostname: node-2
    ports: ["127.0.0.1:1884:1883", "127.0.0.1:5673:5672", "127.0.0.1:61614:61613", "127.0.0.1:9091:9090"]
  node-3:
    <<: *node
    hostname: node-3
    ports: ["127.0.0.1:1885:1883", "127.0.0.1:5674:5672", "127.0.0.1:61615:61613", "127.0.0.1:9092:9090"]
  nats-1:
    <<: *nats
    environment: {SERVER_NAME: nats-1}
    volumes: ["nats-1:/data", "./nats.conf:/etc/nats/cluster.conf:ro"]
  nats-2:
    <<: *nats
    environment: {SERVER_NAME: nats-2}
    volumes: ["nats-2:/data", "./nats.conf:/etc/nats/cluster.conf:ro"]
  nats-3:
    <<: *nats
    environment: {SERVER_NAME: nats-3}
    volumes: ["nats-3:/data", "./nats.conf:/etc/nats/cluster.conf:ro"]
  postgres:
    image: postgis/postgis:15-3.4 # a volume from Headrace 0.1.0 needs PostGIS until it has been upgraded
    restart: unless-stopped
    environment:
      POSTGRES_USER: headrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes: {files: {}, nats-1: {}, nats-2: {}, nats-3: {}, postgres: {}}
