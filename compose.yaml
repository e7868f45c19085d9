# BELLJAR_API_KEY=... docker compose up. See docs/aio.md.
services:
  belljar:
    build: .
    image: belljar
    restart: unless-stopped
    ports:
      - "127.0.0.1:${HOST_PORT:-8080}:8080"
    # Sandboxes make namespaces and mounts of their own, for which they need no capability.
    security_opt:
      - seccomp=unconfined
      - systempaths=unconfined
      - apparmor=unconfined
      - no-new-privileges
    cap_drop: [ALL]
    # Shutdown hooks may take 30 seconds.
    stop_grace_period: 40s
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      - state:/data
      - workspace:/home/gem
    environment:
      # Without it, a key is made and shown in the log.
      BELLJAR_API_KEY: ${BELLJAR_API_KEY:-${SANDBOX_API_KEY:-}}
      # The name by which other services reach this one.
      BELLJAR_ALLOWED_HOSTS: belljar
    # Other variables go here, AIO's too. The two above overrule it, even when empty.
    env_file:
      - path: belljar.env
        required: false

volumes:
  state:
  workspace:
