# `make image` builds an image without a Docker engine. This one is for publishing.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make build

FROM debian:bookworm-slim
RUN apt-get update \
	&& apt-get install -y --no-install-recommends e2fsprogs xfsprogs btrfs-progs util-linux cryptsetup-bin \
	&& rm -rf /var/lib/apt/lists/*
COPY --from=build /src/bin/berth /usr/local/bin/berth
ENTRYPOINT ["berth"]
