# Gives the agent the host's real GPUs. Needs the NVIDIA Container Toolkit.
#   docker compose -f docker-compose.yml -f infra/compose.gpus.yml up
services:
  agent:
    environment:
      ALLOT_VIRTUAL_GPUS: ""
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
