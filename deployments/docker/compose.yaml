# A whole fleet on one Linux host, with sandboxes in the containerd that Docker uses.
#
#   for name in SANDQ_TOKEN REDIS_PASSWORD NATS_PASSWORD; do echo "$name=p$(openssl rand -hex 24)"; done >.env
#   docker compose up --build
name: sandq

x-servers: &servers
  SANDQ_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379
  SANDQ_NATS_URL: nats://sandq:${NATS_PASSWORD:?set it in .env}@nats:4222

services:
  redis:
    image: redis:7
    command: [redis-server, /etc/redis.conf, --dir, /data, --requirepass, "${REDIS_PASSWORD}"]
    volumes: [../redis/redis.conf:/etc/redis.conf:ro, redis:/data]
    restart: unless-stopped

  nats:
    image: nats:2
    command: [--jetstream, --store_dir, /data, --user, sandq, --pass, "${NATS_PASSWORD}"]
    volumes: [nats:/data]
    restart: unless-stopped

  dispatcher:
    image: sandq-dispatcher
    build: {context: ../.., dockerfile: deployments/docker/Dockerfile, target: dispatcher}
    environment:
      <<: *servers
      SANDQ_TOKEN: ${SANDQ_TOKEN:?set it in .env}
    ports: ["127.0.0.1:7070:7070"]
    depends_on: [redis, nats]
    restart: unless-stopped

  worker:
    image: sandq-worker
    build: {context: ../.., dockerfile: deployments/docker/Dockerfile, target: worker}
    environment:
      <<: *servers
      SANDQ_DRAIN_TIMEOUT: 2m
      # The container may never come back, so it hibernates its sessions and leaves none on the host.
      SANDQ_SESSIONS_ON_STOP: end
    # This must be at least 60 s more than the drain timeout.
    stop_grace_period: 3m
    privileged: true
    pid: host
    cgroup: host
    # It and containerd pass paths to each other, so each is the same on both sides.
    volumes:
      - /run/containerd:/run/containerd
      - /var/lib/containerd:/var/lib/containerd
      - /var/lib/sandq:/var/lib/sandq
      - /sys/fs/cgroup:/sys/fs/cgroup
      - /dev:/dev
    depends_on: [redis, nats]
    restart: unless-stopped

volumes:
  redis:
  nats:
