# docker compose --file compose.yaml --file cuda.yaml up --detach
services:
  lookonce:
    image: lookonce:cuda
    build:
      args: {DEVICE: cuda}
    environment:
      LOOKONCE_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility, video]}
