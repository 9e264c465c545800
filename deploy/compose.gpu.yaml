# Gives the site a GPU: TADA_VARIANT=cuda docker compose -f compose.yaml -f compose.gpu.yaml up site
services:
  site:
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
