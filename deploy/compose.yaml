# Each machine starts its own service by name: `docker compose up coordinator`, or `up site`.
name: tada

x-confined: &confined
  image: tada:${TADA_VARIANT:-cpu}
  build:
    context: ..
    dockerfile: deploy/docker/${TADA_VARIANT:-cpu}.Dockerfile
  restart: on-failure:5
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-data: &data
  type: bind
  source: ${TADA_DATA:-./data}
  target: /data
  read_only: true

services:
  coordinator:
    <<: *confined
    profiles: [coordinator]
    command: [tada-server, run, federation, --health, "127.0.0.1:8081"]
    ports: ["8443:8443"]
    volumes: ["coordinator:/var/lib/tada"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import grpc
          from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
          service = rpc.HealthStub(grpc.insecure_channel("127.0.0.1:8081"))
          assert service.Check(pb.HealthCheckRequest(), 5).status == pb.HealthCheckResponse.SERVING
      start_period: 60s

  # The coordinator's volume with the source images, which only `tada-server prepare` reads.
  prepare:
    <<: *confined
    profiles: [prepare]
    restart: "no"
    command: [tada-server, prepare, federation, --data, /data]
    volumes: ["coordinator:/var/lib/tada", *data]

  site:
    <<: *confined
    profiles: [site]
    command: [tada-client, --site, site/config.yaml, --service]
    environment: [HTTPS_PROXY, NO_PROXY]
    volumes: ["site:/var/lib/tada", *data]

volumes:
  coordinator:
  site:
