# Serves the all-in-one image for the project in the current folder. See docs/docker.md.
#
#   cd ~/my-project
#   docker compose -f PATH/TO/compose.yaml up
#
# Keep this file and its profiles outside the project, where an agent cannot propose changes to them.
name: aio-sandbox

services:
  aio:
    image: all-in-one
    pull_policy: never
    # Options of the sandbox go after a "--".
    command: [aio-mcp, serve, --http, "0.0.0.0:8080", --published, "127.0.0.1:${AIO_PORT:-8080}"]
    environment:
      # Taken from your environment. If it is not set there, the server makes one and prints it.
      AIO_MCP_TOKEN:
      AIO_HOME: /var/lib/aio/state
      # Only the path, by which the server refuses your home as a project.
      HOME: ${HOME:?}
    ports:
      - "127.0.0.1:${AIO_PORT:-8080}:8080"
      # A browser tries this first for the editor and the previews, so no other program may have it.
      - "[::1]:${AIO_PORT:-8080}:8080"
    working_dir: ${PWD:?run this in the project, and with sudo add --preserve-env=PWD,HOME}
    volumes:
      # Pending changes belong to a path, so each project keeps its own.
      - { type: bind, source: "${PWD}", target: "${PWD}" }
      # The container's root is an overlay, which cannot hold another's upper layer.
      - state:/var/lib/aio

    # The owner of the project, as "$(id -u):$(id -g)".
    user: ${AIO_USER:-1000:1000}
    cap_drop: [ALL]
    read_only: true
    security_opt:
      - no-new-privileges:true
      # Docker's own filter refuses namespaces and mounts.
      - seccomp=./seccomp.json
      # Docker's own profile refuses mounts. A host without AppArmor ignores this.
      - apparmor=aio-container
      # The kernel gives a sandbox its own /proc and /sys only where no part of the container's is covered.
      - systempaths=unconfined

    mem_limit: ${AIO_MEMORY:-8g}
    memswap_limit: ${AIO_MEMORY:-8g}
    # The sandbox has 4096, and the rest is for the server.
    pids_limit: 6144
    healthcheck:
      test: [CMD, curl, --silent, --show-error, --fail, --noproxy, "*", "http://127.0.0.1:8080/healthz"]
      interval: 5s
      timeout: 30s
      start_period: 30s

volumes:
  state:
