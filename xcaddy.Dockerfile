# Caddy with this plugin, built from a checkout:
#
#   docker build -f xcaddy.Dockerfile -t caddy-llm-failover .
#
# The image build is untested. CI runs only the xcaddy line below, which it
# reads from this file: keep that on one line.

FROM caddy:2.11.9-builder AS builder
WORKDIR /src
COPY . .
RUN xcaddy build v2.11.9 --with github.com/caddyllmfailover/caddy-llm-failover@v0.0.0=.

FROM caddy:2.11.9
COPY --from=builder /src/caddy /usr/bin/caddy
