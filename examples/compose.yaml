# A service that runs as an unprivileged user, on a volume of its own. It needs `berth serve`.
#   docker compose -f examples/compose.yaml up
services:
  app:
    image: busybox
    user: "999:999"
    network_mode: none
    command: [sh, -c, 'echo >>/data/runs && echo "It has started $$(grep -c "" /data/runs) times."']
    volumes: [data:/data]

volumes:
  data:
    driver: berth
    driver_opts:
      size: 64Mi
      uid: 999
      gid: 999
      mode: "0700" # Without quotes, YAML reads this as the number 448.
      protect: "true" # `docker compose down --volumes` leaves it, until `berth volume unprotect`.
