# docker build -f packaging/Dockerfile -t dshd .
FROM node:26-bookworm-slim AS node

FROM rust:1.100-bookworm AS build
COPY --from=node /usr/local/ /usr/local/
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /built

# A base to build on: add the compilers and tools that your projects need.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 dsh \
    && install -d -o dsh -g dsh /workspace \
    && install -d -o dsh -g dsh -m 700 /home/dsh/.dsh
COPY --from=build /built/bin/ /usr/local/bin/
USER 1000
WORKDIR /workspace
ENTRYPOINT ["tini", "--", "dsh"]
