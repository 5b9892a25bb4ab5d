# The whole stack on one host, serving examples/ at http://127.0.0.1:7420. From this directory:
#
#   for name in ADMIN_TOKEN AMQP_PASSWORD MONGO_PASSWORD S3_PASSWORD; do
#     echo "BOTFERRY_$name=$(openssl rand -hex 24)"
#   done >.env
#   docker compose up --build --detach
#
# Two passwords go into URLs as they are. Run only bots that you trust here: tools share the runner's
# network, where SeaweedFS's gateway has a gRPC port that asks for no password.
name: botferry

x-server: &server
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  depends_on: [rabbitmq, mongo, seaweedfs]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The default BOTFERRY_DRAIN, and 10 s to hand back what is left.
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:7420/readyz")
    interval: 10s
    start_period: 2m

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: botferry
  AWS_SECRET_ACCESS_KEY: ${BOTFERRY_S3_PASSWORD:?put it in .env}

x-settings: &settings
  <<: *s3-credentials
  AWS_EC2_METADATA_DISABLED: "true"
  BOTFERRY_AMQP_URL: amqp://botferry:${BOTFERRY_AMQP_PASSWORD:?put it in .env}@rabbitmq:5672
  BOTFERRY_MONGO_URL: mongodb://botferry:${BOTFERRY_MONGO_PASSWORD:?put it in .env}@mongo:27017/botferry?replicaSet=rs0&authSource=admin
  BOTFERRY_S3_BUCKET: botferry
  BOTFERRY_S3_ENDPOINT: http://seaweedfs:8333
  BOTFERRY_SECRETS_KEY: ${BOTFERRY_SECRETS_KEY:-}
  BOTFERRY_SECRETS_FORMER_KEYS: ${BOTFERRY_SECRETS_FORMER_KEYS:-}
  BOTFERRY_EPOCH: ${BOTFERRY_EPOCH:-0}
  BOTFERRY_LISTEN: 0.0.0.0:7420

services:
  publisher:
    <<: *server
    command: [botferry-publisher]
    environment:
      <<: *settings
      BOTFERRY_ADMIN_TOKEN: ${BOTFERRY_ADMIN_TOKEN:?put it in .env}
      BOTFERRY_CATALOG: /srv/bots
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["${BOTFERRY_CATALOG:-../examples}:/srv/bots:ro"]
    tmpfs: [/tmp]

  runner:
    <<: *server
    command: [botferry-runner]
    environment:
      <<: *settings
      BOTFERRY_ALLOW_WEAK_ISOLATION: ${BOTFERRY_ALLOW_WEAK_ISOLATION:-false}
    volumes: ["scratch:/var/lib/botferry"]
    tmpfs: ["/tmp:exec"]
    pids_limit: 4096

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    # Its data is filed under the host's name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: botferry
      RABBITMQ_DEFAULT_PASS: ${BOTFERRY_AMQP_PASSWORD:?put it in .env}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  mongo:
    image: mongo:8.3
    restart: unless-stopped
    hostname: mongo
    # A replica set with passwords needs a key. Its only member can make a new one at each start.
    entrypoint:
      - bash
      - -ec
      - |
        head -c 96 /dev/urandom | base64 | install -m 400 -o mongodb /dev/stdin /run/mongo.key
        exec docker-entrypoint.sh mongod --replSet rs0 --keyFile /run/mongo.key --bind_ip_all
    environment:
      MONGO_INITDB_ROOT_USERNAME: botferry
      MONGO_INITDB_ROOT_PASSWORD: ${BOTFERRY_MONGO_PASSWORD:?put it in .env}
    # The first check also forms the set.
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - --host=mongo
        - --eval
        - |
          db.getSiblingDB("admin").auth("botferry", process.env.MONGO_INITDB_ROOT_PASSWORD);
          if (!db.hello().setName) rs.initiate({_id: "rs0", members: [{_id: 0, host: "mongo:27017"}]});
          quit(db.hello().isWritablePrimary ? 0 : 1);
      interval: 10s
      start_period: 2m
    volumes: ["mongo:/data/db"]

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      # The parts behind the S3 gateway have no password, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumePreallocate=false
    environment: *s3-credentials
    volumes: ["seaweedfs:/data"]

volumes:
  mongo:
  rabbitmq:
  scratch:
  seaweedfs:
